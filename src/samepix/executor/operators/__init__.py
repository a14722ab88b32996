"""The operators that run on a device. Adding one is a function and a row here.

Identity is removed when the graph is read. Constant and ConstantOfShape are computed on the host,
as is any operator whose inputs are all constants or shapes.
"""

from functools import partial

from samepix.executor.nodes import Operator
from samepix.executor.operators import elementwise, layout, products, reductions, resize, windows
from samepix.executor.operators.elementwise import function, of_floats

_fusing = partial(Operator, elementwise=True)

OPERATORS = {
    "Add": _fusing(function("add")),
    "ArgMax": Operator(reductions.arg_max),
    "AveragePool": Operator(windows.average_pool),
    "BatchNormalization": _fusing(reductions.batch_normalization),
    "Cast": _fusing(elementwise.cast),
    "Clip": _fusing(elementwise.clip),
    "Concat": Operator(layout.concat),
    "Conv": Operator(windows.conv),
    "ConvTranspose": Operator(windows.conv_transpose),
    "Div": _fusing(function("divide")),
    "Equal": _fusing(function("equal", "bool")),
    "Erf": _fusing(of_floats("erf"), floats_only=True),
    "Exp": _fusing(of_floats("exp"), wide=True),
    "Expand": Operator(layout.expand, settings=(1,)),
    "Flatten": Operator(layout.flatten),
    "Gather": Operator(layout.gather),
    "Gelu": _fusing(elementwise.gelu),
    "Gemm": Operator(products.gemm, floats_only=True),
    "GlobalAveragePool": Operator(reductions.global_average_pool, wide=True),
    "HardSigmoid": _fusing(elementwise.hard_sigmoid),
    "HardSwish": _fusing(elementwise.hard_swish),
    "IsNaN": _fusing(function("is nan", "bool")),
    "LayerNormalization": Operator(reductions.layer_normalization),
    "LeakyRelu": _fusing(elementwise.leaky_relu),
    "MatMul": Operator(products.mat_mul, floats_only=True),
    "MaxPool": Operator(windows.max_pool),
    "Mul": _fusing(function("multiply")),
    "Neg": _fusing(elementwise.negate),
    "Pad": Operator(layout.pad, settings=(1, 3)),
    "Pow": _fusing(elementwise.power, wide=True),
    "ReduceMax": Operator(reductions.reduce_max, settings=(1,)),
    "ReduceMean": Operator(reductions.reduce_mean, settings=(1,), wide=True),
    "Relu": _fusing(elementwise.relu),
    "Reshape": Operator(layout.reshape, settings=(1,)),
    "Resize": Operator(resize.resize, settings=(1, 2, 3)),
    "Shape": Operator(layout.shape),
    "Sigmoid": _fusing(of_floats("sigmoid")),
    "Slice": Operator(layout.slice_, settings=(1, 2, 3, 4)),
    "Softmax": Operator(reductions.softmax),
    "Split": Operator(layout.split, settings=(1,)),
    "Sqrt": _fusing(of_floats("sqrt"), wide=True),
    "Squeeze": Operator(layout.squeeze, settings=(1,)),
    "Sub": _fusing(function("subtract")),
    "Tanh": _fusing(of_floats("tanh")),
    "Transpose": Operator(layout.transpose),
    "Unsqueeze": Operator(layout.unsqueeze, settings=(1,)),
    "Where": _fusing(elementwise.where),
}
