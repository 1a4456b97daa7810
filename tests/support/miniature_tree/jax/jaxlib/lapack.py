"""Holds the kind of call that the patch int64-arange mends."""


def layout(ir, np, rank):
    return ir.DenseIntElementsAttr.get(np.arange(rank - 1, -1, -1), type=ir.IndexType.get())
