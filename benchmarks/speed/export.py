"""Compiles one of our forests to C with TL2cgen. It handles numeric features without gaps."""

from pathlib import Path

import tl2cgen
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from streamfraud import HellingerBaggingClassifier


def compile_forest(model: HellingerBaggingClassifier, folder: Path) -> tl2cgen.Predictor:
    forest, bins = model._forests[0], model._bins
    trees, roots = len(forest.roots), forest.roots.tolist()
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(model.n_features_in_, "kRegressor", True, 1, [1], (1, 1)),
        tree_annotation=TreeAnnotation(trees, [0] * trees, [0] * trees),
        postprocessor=PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    for root, stop in zip(roots, [*roots[1:], len(forest.nodes)], strict=True):
        builder.start_tree()
        for at, (feature, low, width, child) in enumerate(forest.nodes[root:stop].tolist(), root):
            builder.start_node(at)
            if child == at:
                builder.leaf(float(forest.values[at, 0]))
            else:
                builder.numerical_test(
                    feature,
                    bins.edges[bins.starts[feature] + low + width - 1],
                    default_left=low == 0,
                    opname="<=",
                    left_child_key=child,
                    right_child_key=child + 1,
                )
            builder.end_node()
        builder.end_tree()
    tl2cgen.export_lib(builder.commit(), "gcc", folder / "forest.so", {"parallel_comp": 8})
    return tl2cgen.Predictor(folder / "forest.so", nthread=1)
