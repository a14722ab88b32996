"""A report as one HTML page, which loads nothing and runs no script."""

from typing import TYPE_CHECKING

import jinja2

from samepix.parity.report.pictures import HEAT, pictures
from samepix.parity.solving.spelling import full_op_code
from samepix.pipeline import keyword_arguments

if TYPE_CHECKING:
    from samepix.parity.report import Report

_MAX_ILLUSTRATED = 8


def page(report: "Report") -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    twins = report._twins()
    failing = [at for at, stage in enumerate(report.stages) if not stage and at not in twins]
    drawn = {
        at: pictures(exhibit)
        for at in (failing or [0])[:_MAX_ILLUSTRATED]
        if (exhibit := report.stages[at]._exhibit)
    }
    return templates.get_template("page.html").render(
        report=report,
        twins=twins,
        drawn=drawn,
        heat=HEAT.tolist(),
        op_code=full_op_code,
        keyword_arguments=keyword_arguments,
    )
