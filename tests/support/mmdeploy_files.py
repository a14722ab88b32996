"""Write the files that mmdeploy's exporter writes."""

import json


def step(type, **settings):
    return {"type": type, **settings}


LOAD = step("LoadImageFromFile")
NORMALIZE = step("Normalize", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])


def pipeline_json(*transforms):
    collect = step("Collect", keys=["img"], meta_keys=["ori_shape", "scale_factor"])
    tasks = [
        {"type": "Task", "module": "Transform", "transforms": [*transforms, collect]},
        {"type": "Task", "module": "Net", "input_map": {"img": "input"}},
    ]
    return json.dumps({"pipeline": {"input": ["img"], "tasks": tasks}}, indent=4)


def model_folder(folder, *transforms):
    (folder / "pipeline.json").write_text(pipeline_json(*transforms))
    return folder
