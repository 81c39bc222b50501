from collections.abc import Sequence

from layerfold.dialect import Splitter, Value, require
from layerfold.importers.armnn.node import Node, converts


@converts("Slice")
def slice_layer(node: Node) -> Value:
    return node.copied(node.network.slice(node.x, **node.fields))


@converts("StridedSlice")
def strided_slice(node: Node) -> Value:
    x, fields = node.x, {key: x for key, x in node.fields.items() if key != "layout"}
    # Unlike TensorFlow, it heeds the begin mask of an axis that is shrunk.
    from_start = fields["begin_mask"] & fields["shrink_axis_mask"]
    fields["begin"] = [0 if from_start >> axis & 1 else n for axis, n in enumerate(fields["begin"])]
    if fields["ellipsis_mask"] | fields["new_axis_mask"] and len(fields["begin"]) == x.rank:
        # CpuRef ignored these two, so a file may declare the shape that comes without them.
        heeded = {key: fields[key] for key in fields.keys() - {"ellipsis_mask", "new_axis_mask"}}
        y = node.network.strided_slice(x, **heeded)
        if y.shape == node.result_shape:
            return node.copied(y)
    return node.copied(node.network.strided_slice(x, **fields))


@converts("Splitter")
def splitter(node: Node) -> Sequence[Value]:
    x, views = node.x, (node.fields["views"]["origins"], node.fields["sizes"])
    origins, sizes = ([each["values"].tolist() for each in listed] for listed in views)
    require(all(len(size) == x.rank for size in sizes), f"each view needs the axes of {x.type}")
    # A view that spans an axis still does if that is given another size, or has none in the file.
    spans = [size or 0 for size in node.source(0).shape or x.shape]
    sizes = [
        [new if size == old else size for size, old, new in zip(view, spans, x.shape, strict=True)]
        for view in sizes
    ]
    results = node.network.build(Splitter, x, origins, sizes).results
    return [node.encoded(y, index) for index, y in enumerate(results)]
