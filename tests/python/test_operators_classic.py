"""ai.onnx.ml beyond what scikit-learn reaches, and the optimisers."""

import numpy as np
import pytest
from onnx import numpy_helper

import tensmith
from operator_cases import Case, Random, by_onnx, by_onnxruntime, each, floats, small

MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
FEATURES = 5


class Classic(Case):
    def __init__(self, name, operator, *inputs, version=3, reference=by_onnxruntime, **keywords):
        super().__init__(name, f"ai.onnx.ml:{operator}", *inputs, reference=reference, **keywords)
        self.version = version

    def model(self, feeds, constants):
        model = super().model(feeds, constants)
        model.opset_import[-1].version = self.version
        return model


def grid(rows, dtype=np.float32):
    """Whole numbers, so that they meet thresholds exactly, and some gaps."""
    generator = np.random.default_rng(rows)
    x = generator.integers(-3, 4, (rows, FEATURES)).astype(dtype)
    return np.where(generator.random(x.shape) < 0.1, dtype(np.nan), x)


def weights(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, count).tolist()


def named_trees(prefix, targets, trees=11, branches=12):
    """Heaps, whose leaves are at two depths, and each of which votes for one or two targets."""
    generator = np.random.default_rng(trees)
    places = [(tree, node) for tree in range(trees) for node in range(2 * branches + 1)]
    modes = [MODES[generator.integers(6)] if node < branches else "LEAF" for _, node in places]
    votes = [
        (tree, node, int(target))
        for tree, node in places[::-1]
        if node >= branches
        for target in set(generator.choice(targets, 2))
    ]
    return {
        "nodes_treeids": [tree for tree, _ in places],
        "nodes_nodeids": [node for _, node in places],
        "nodes_modes": modes,
        "nodes_featureids": generator.integers(FEATURES, size=len(places)).tolist(),
        "nodes_values": generator.integers(-2, 3, len(places)).astype(float).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < branches else 0 for _, node in places],
        "nodes_falsenodeids": [2 * node + 2 if node < branches else 0 for _, node in places],
        # ONNX Runtime finds NaN unequal to everything, whichever way the node sends it.
        "nodes_missing_value_tracks_true": [
            int(mode == "BRANCH_NEQ" or generator.random() < 0.5) for mode in modes
        ],
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": weights(len(votes)),
    }


def regressor(name, x=None, **changes):
    attributes = named_trees("target", [0, 1, 3]) | {"n_targets": 4} | changes
    return Classic(name, "TreeEnsembleRegressor", grid(301) if x is None else x, **attributes)


def classifier(name, targets, labels, **changes):
    attributes = named_trees("class", targets) | {"classlabels_int64s": labels} | changes
    return Classic(name, "TreeEnsembleClassifier", grid(131), outputs=2, **attributes)


def placed(name, dtype=np.float32, **changes):
    """Two trees that test for membership, and whose paths join."""
    attributes = {
        "tree_roots": [0, 3],
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 6, 1, 3])),
        "nodes_featureids": [0, 4, 2, 1],
        "nodes_splits": numpy_helper.from_array(np.array([0, 0, 1, -1], dtype)),
        "nodes_truenodeids": [1, 0, 2, 3],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 2, 1, 0],
        "nodes_falseleafs": [0, 0, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0, 1],
        "membership_values": numpy_helper.from_array(
            np.array([-3, -1, 2, np.nan, 1, np.nan], dtype)
        ),
        "leaf_targetids": [0, 1, 0, 1],
        "leaf_weights": numpy_helper.from_array(np.array([0.5, -2, 7, 0.1], dtype)),
        "n_targets": 2,
        "reference": by_onnx,
    }
    return Classic(name, "TreeEnsemble", grid(77, dtype), version=5, **attributes | changes)


def machine(name, sizes, **changes):
    classes, vectors = len(sizes), sum(sizes)
    attributes = {
        "classlabels_ints": list(range(classes, 0, -1)),
        "vectors_per_class": sizes,
        "support_vectors": weights(vectors * FEATURES),
        "coefficients": weights(vectors * (classes - 1), 1),
        "rho": weights(classes * (classes - 1) // 2, 2),
        "kernel_type": "RBF",
        "kernel_params": [0.3, 0.0, 3.0],
    }
    return Classic(name, "SVMClassifier", small(33, FEATURES), outputs=2, **attributes | changes)


def linear(name, x=(19, FEATURES), **changes):
    attributes = {"coefficients": weights(3 * FEATURES), "intercepts": weights(3), "targets": 3}
    return Classic(name, "LinearRegressor", x, **attributes | changes)


def optimizer(operator, steps, averages, **attributes):
    shapes = [(3, 37), (5,)]
    inputs = [*shapes, *shapes, *[Random(shape, low=0.1) for shape in shapes] * averages]
    name = "_".join(map(str, [steps, *attributes.values()]))
    operator = f"ai.onnx.preview.training:{operator}"
    outputs = 2 + 2 * averages
    return Case(name, operator, np.float32(0.1), steps, *inputs, outputs=outputs, **attributes)


WORDS = np.array([["elm", "", "oak"], ["fir", "ash", "elm"]], object)
MAPPING = {"cats_strings": ["ash", "elm", "oak"], "cats_int64s": [2, -1, 0]}

CASES = [
    *(regressor(how, aggregate_function=how) for how in ("SUM", "AVERAGE", "MIN", "MAX")),
    *(regressor(how, post_transform=how) for how in TRANSFORMS[1:]),
    regressor("base", base_values=weights(4), reference=by_onnx),
    regressor("one_sample", grid(1)),
    regressor("doubles", grid(9, np.float64)),
    classifier("three", [0, 1, 2], [5, 1, 9], base_values=weights(3), post_transform="SOFTMAX"),
    classifier("margin", [0], [0, 1], base_values=[0.3], post_transform="LOGISTIC"),
    classifier("raw_margin", [0], [0, 1]),
    placed("members"),
    placed("doubles", np.float64, aggregate_function=0),
    machine("two", [4, 3]),
    machine("five", [4, 1, 7, 2, 3]),
    machine("five_coupled", [4, 1, 7, 2, 3], prob_a=weights(10, 3), prob_b=weights(10, 4)),
    *(linear(how, post_transform=how) for how in TRANSFORMS),
    linear(
        "probit",
        Random((19, FEATURES), low=-0.05, high=0.05),
        post_transform="PROBIT",
        intercepts=[0.2, 0.7, 0.8],
    ),
    Classic("integers", "Scaler", Random((7, 3), np.int64), offset=[1.5], scale=[0.3]),
    Classic(
        "gaps",
        "Imputer",
        grid(20),
        imputed_value_floats=weights(FEATURES),
        replaced_value_float=np.nan,
    ),
    Classic(
        "integers",
        "Imputer",
        Random((9, 4), np.int64),
        imputed_value_int64s=[77],
        replaced_value_int64=-1,
    ),
    Classic("vector", "ArrayFeatureExtractor", (9,), [8, 0, 8]),
    Classic("cube", "ArrayFeatureExtractor", (2, 3, 9), [[1], [7]]),
    Classic("fitted", "FeatureVectorizer", (4, 3), (4, 5), (4, 1), inputdimensions=[3, 2, 4]),
    Classic("from_strings", "CategoryMapper", WORDS, default_int64=9, **MAPPING),
    Classic("to_strings", "CategoryMapper", Random((4, 5), np.int64), **MAPPING),
    Classic("first", "LabelEncoder", WORDS, version=1, classes_strings=["oak", "elm"]),
    Classic(
        "floats",
        "LabelEncoder",
        grid(9),
        version=4,
        keys_floats=[1.0, np.nan],
        values_int64s=[4, 5],
    ),
    Classic("floats", "OneHotEncoder", floats([0.5, 2], [-1, 7]), cats_int64s=[2, 0, -1]),
    optimizer("Adagrad", 4, 1, decay_factor=0.1, norm_coefficient=0.01, epsilon=1e-5),
    *(optimizer("Adam", steps, 2, beta=0.9, norm_coefficient_post=0.1) for steps in (0, 7)),
    *(
        optimizer("Momentum", steps, 1, alpha=0.9, beta=0.5, mode=mode, norm_coefficient=0.01)
        for steps, mode in [(0, "standard"), (3, "nesterov")]
    ),
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check()


@pytest.mark.parametrize("how", ["SUM", "MAX"])
def test_forest_gives_the_same_bits_however_it_runs(how):
    case = regressor("engines", grid(1001), aggregate_function=how)
    one, three, direct = (
        next(case.runs(case.arrays(), **options))()["y0"]
        for options in ({"threads": 1}, {"threads": 3}, {"engine": "reference"})
    )
    np.testing.assert_array_equal(one, three)
    np.testing.assert_array_equal(one, direct)


@pytest.mark.parametrize(
    "case", [placed("empty"), machine("empty", [2, 3, 1], prob_a=weights(3), prob_b=weights(3))]
)
def test_no_samples_give_no_rows(case):
    results = next(case.runs({"x0": grid(0)}))()
    assert {len(y) for y in results.values()} == {0}


@pytest.mark.parametrize("case", [regressor("export"), Case("export", "DFT", (2, 8, 2))])
def test_export_refuses_trees_and_transforms(case, tmp_path):
    with pytest.raises(tensmith.UnsupportedError, match="cannot be exported"):
        tensmith.export(case.model(case.arrays(), {}), tmp_path)


def spoiled(name, index, value):
    changed = named_trees("target", [0, 1, 3])[name]
    changed[index] = value
    return regressor(name, **{name: changed})


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (spoiled("nodes_truenodeids", 5, 0), "form a cycle"),
        (spoiled("nodes_falsenodeids", 2, 2), "form a cycle"),
        (spoiled("nodes_truenodeids", 0, 99), "tree 0 has no node 99"),
        (spoiled("nodes_nodeids", 3, 4), "has node 4 twice"),
        (spoiled("nodes_featureids", 0, -1), "entry 0 of nodes_featureids is -1"),
        (spoiled("nodes_featureids", 0, FEATURES), "a sample has only 5"),
        (spoiled("nodes_modes", 1, "BRANCH"), 'nodes_modes is "BRANCH"'),
        (spoiled("target_ids", 0, 4), "votes for target 4"),
        (spoiled("target_treeids", 0, 50), "tree 50 has no node"),
        (regressor("short", nodes_values=[1.0]), "nodes_values has 1 entries"),
        (placed("cycle", nodes_falsenodeids=[2, 0, 1, 0]), "form a cycle"),
        (placed("leaf", nodes_truenodeids=[1, 4, 2, 3]), "nodes_truenodeids is 4"),
        (placed("root", tree_roots=[4]), "tree_roots is 4"),
        (placed("sets", membership_values=None), "too few sets"),
        (linear("width", (2, 4)), "coefficients has 15 entries"),
        (machine("sizes", [4, 3], vectors_per_class=[7, -1]), "vectors_per_class holds -1"),
        (Classic("unknown", "OneHotEncoder", [1, 5], cats_int64s=[1], zeros=0), "out of range"),
    ],
)
def test_bad_node_is_refused(case, message):
    case.check_refused(message, tensmith.Error)
