"""Which op types the gradient function of a forward op type can create."""

# Undoing a broadcast, and the shape arithmetic around a reduction.
_BROADCAST = "Shape BroadcastGradientArgs Sum Reshape"
_AXES = "Shape Size Rank Range Fill DynamicStitch AddV2 Add FloorMod Reshape"
_SPREAD = f"{_AXES} Maximum FloorDiv Tile BroadcastTo"
_SLICES = "Shape Size Cast ExpandDims StridedSlice ConcatV2 Reshape"
_SELECT = "Select SelectV2 ZerosLike Fill"
_CONVOLUTION = "Shape ShapeN"
_MATMUL = "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3"

_CREATES = {
    "Add AddV2": _BROADCAST,
    "Sub": f"{_BROADCAST} Neg",
    "Mul": f"{_BROADCAST} Mul",
    "MulNoNan": f"{_BROADCAST} MulNoNan",
    "RealDiv Div": f"{_BROADCAST} RealDiv Div Neg Mul",
    "DivNoNan": f"{_BROADCAST} DivNoNan Neg Mul",
    "Pow": f"{_BROADCAST} {_SELECT} Mul Sub Pow Greater OnesLike Log",
    "Maximum": f"{_BROADCAST} {_SELECT} GreaterEqual",
    "Minimum": f"{_BROADCAST} {_SELECT} LessEqual",
    "SquaredDifference": f"{_BROADCAST} Mul Sub Neg",
    "Select SelectV2": f"{_BROADCAST} {_SELECT}",
    "BroadcastTo": _BROADCAST,
    "Neg": "Neg",
    "Abs": "Sign Mul",
    "Square Exp L2Loss": "Mul",
    "Log": "Reciprocal Mul",
    "Log1p": "AddV2 Add Reciprocal Mul",
    "Erf Erfc": "Mul Square Neg Exp",
    "Sin": "Cos Mul",
    "Cos": "Sin Neg Mul",
    "Cast": "Cast",
    "Fill": "Rank Range Sum",
    "Sum": _SPREAD,
    "Mean": f"{_SPREAD} Prod Cast RealDiv GatherV2",
    "Max Min": f"{_AXES} Equal Cast Sum RealDiv Mul",
    "Reshape ExpandDims Squeeze": "Shape Reshape",
    "Transpose": "InvertPermutation Transpose",
    "Tile": "Shape Pack Transpose Reshape Size Range Sum",
    "ConcatV2": "Rank FloorMod Shape ShapeN ConcatOffset Slice Split SplitV Pack Squeeze",
    "Split SplitV": "ConcatV2",
    "Pack": "Unpack",
    "Unpack": "Pack",
    "Pad PadV2": "Rank Pack Slice Reshape Shape",
    "Slice": "Rank Shape Pack Reshape Sub ConcatV2 Pad",
    "StridedSlice": "Shape StridedSliceGrad",
    "ReverseV2": "ReverseV2",
    "ResourceGather": f"{_SLICES} VariableShape",
    "Softmax": "Mul Sum Sub",
    "LogSoftmax": "Exp Sum Mul Sub",
    "Softplus": "Sigmoid Mul SoftplusGrad",
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": (
        f"{_MATMUL} ExpandDims Mul Softmax LogSoftmax Neg Squeeze Sub AddV2 PreventGradient"
    ),
    _MATMUL: f"{_MATMUL} {_BROADCAST} StridedSlice",
    "Conv2D": f"{_CONVOLUTION} Conv2DBackpropInput Conv2DBackpropFilter",
    "Conv3D": f"{_CONVOLUTION} Conv3DBackpropInputV2 Conv3DBackpropFilterV2",
    "Conv2DBackpropInput": f"{_CONVOLUTION} Conv2D Conv2DBackpropFilter",
    "DepthwiseConv2dNative": (
        f"{_CONVOLUTION} DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter"
    ),
    "MatrixDiagV3": "MatrixDiagPartV3",
    "MatrixDiagPartV3": "Shape StridedSlice MatrixDiagV3 MatrixSetDiagV3 ZerosLike Fill",
    "MatrixBandPart": "MatrixBandPart",
    "FusedBatchNormV3": "FusedBatchNormGradV3 Transpose",
    "TensorListStack": "TensorListFromTensor",
    "TensorListFromTensor": "TensorListStack TensorListLength Shape StridedSlice Slice",
    "SpaceToBatchND": "BatchToSpaceND",
    "BatchToSpaceND": "SpaceToBatchND",
    "Identity IdentityN AddN ReadVariableOp Const Shape Placeholder _Arg StopGradient": "",
    "Greater GreaterEqual Less LessEqual Equal NotEqual Range Size Rank ZerosLike OnesLike": "",
}
_WITH_OWN_GRADIENT_OP = (
    "Relu Relu6 Elu Selu LeakyRelu Tanh Sigmoid Sqrt Rsqrt Reciprocal Softsign BiasAdd "
    "MaxPool AvgPool MaxPool3D AvgPool3D ResizeBilinear ResizeNearestNeighbor"
)

GRADIENT_TYPES: dict[str, frozenset[str]] = {
    **{t: frozenset({f"{t}Grad", "Shape", "StridedSlice"}) for t in _WITH_OWN_GRADIENT_OP.split()},
    **{t: frozenset(made.split()) for types, made in _CREATES.items() for t in types.split()},
}
# Their gradient can be the incoming gradient itself, with no op in between.
PASSES_GRADIENT_ON = frozenset(
    {"Add", "AddV2", "AddN", "Sub", "BiasAdd", "Identity", "IdentityN", "EnsureShape", "Cast"}
)


def can_create(forward_type: str, backward_type: str) -> bool:
    """True for a forward type that is not listed: nothing is known against it."""
    made = GRADIENT_TYPES.get(forward_type)
    return made is None or backward_type in made or (backward_type == "Const" and bool(made))


_SCALE_THEN_UNBROADCAST = (
    "Mul RealDiv DivNoNan Pow Maximum Minimum SquaredDifference Select SelectV2"
)
# Pairs of forward type and backward type, by where the latter stands in the gradient function.
NEVER_FIRST = frozenset(
    {
        ("Mean", "RealDiv"),
        *((t, b) for t in _SCALE_THEN_UNBROADCAST.split() for b in ("Sum", "Reshape")),
    }
)
NEVER_LAST = frozenset(
    {("Sum", "Reshape"), ("Mean", "Reshape"), ("Mean", "Tile"), ("Mean", "BroadcastTo")}
)
ALWAYS_LAST = frozenset({("Sum", "Tile"), ("Sum", "BroadcastTo"), ("Reshape", "Reshape")})
