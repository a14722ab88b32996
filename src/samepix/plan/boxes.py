"""A name in pickles of format 1."""


class BoxPlan:
    """Takes the attributes that `samepix.old_pickles` reads."""
