"""Models as skl2onnx writes them, against scikit-learn's own predictions."""

import numpy as np
import pytest
import skl2onnx
from sklearn import compose, ensemble, impute, linear_model, naive_bayes, pipeline, svm, tree
from sklearn import preprocessing as prepare
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import tensmith

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

LABELS = {
    "two": np.array([3, 7]),
    "four": np.array([-5, 0, 2, 11]),
    "two_names": np.array(["no", "yes"]),
    "three_names": np.array(["ash", "elm", "oak"]),
}

CLASSIFIERS = {
    "tree": tree.DecisionTreeClassifier(random_state=0),
    "forest": ensemble.RandomForestClassifier(10, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=7, random_state=0),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=7),
    "logistic": linear_model.LogisticRegression(),
    "radial": svm.SVC(probability=True, random_state=0),
    "polynomial": svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0),
    "votes": svm.SVC(kernel="sigmoid", gamma=0.02),
    "linear_votes": svm.SVC(kernel="linear"),
    "liblinear": svm.LinearSVC(),
    "pipeline": pipeline.make_pipeline(
        impute.SimpleImputer(), prepare.StandardScaler(), naive_bayes.GaussianNB()
    ),
}

REGRESSORS = {
    "extra_trees": ensemble.ExtraTreesRegressor(9, random_state=0),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=13, random_state=0),
    "histogram": ensemble.HistGradientBoostingRegressor(max_iter=13),
    "ridge": linear_model.Ridge(),
    "radial": svm.SVR(),
    "one_class": svm.OneClassSVM(),
}

TRANSFORMERS = {
    "scaler": prepare.StandardScaler(),
    "robust": prepare.RobustScaler(),
    "binarizer": prepare.Binarizer(threshold=0.3),
    **{norm: prepare.Normalizer(norm) for norm in ("l1", "l2", "max")},
    "columns": compose.make_column_transformer(
        (prepare.MaxAbsScaler(), [4, 0]), (prepare.PolynomialFeatures(), [1, 5, 2])
    ),
}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def samples(name, count, seed):
    """Features, with gaps for the models that take them, and a quantity that depends on them."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 7)).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] - np.abs(x[:, 3]) + generator.normal(0, 0.3, count)
    if name in ("histogram", "pipeline"):
        x[generator.random(x.shape) < 0.15] = np.nan
    return x, y


def run(model, x, **options):
    converted = skl2onnx.to_onnx(model, x[:1], **options)
    return list(tensmith.Session(converted).run({"X": x}).values())


def assert_near(result, expected):
    """The file holds the parameters in float32, and hundreds of them may meet in one sum."""
    np.testing.assert_allclose(result, np.reshape(expected, result.shape), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name, labels):
    x, y = samples(name, 200, seed=0)
    classes = LABELS[labels]
    model = clone(CLASSIFIERS[name]).fit(x, classes[y.argsort().argsort() * len(classes) // len(y)])
    x, _ = samples(name, 301, seed=1)
    options = {} if name == "liblinear" else {"zipmap": False}
    winners, scores = run(model, x, options=options)
    assert winners.tolist() == model.predict(x).tolist()
    if hasattr(model, "predict_proba"):
        assert_near(scores, model.predict_proba(x))
    elif len(classes) > 2:
        assert_near(scores, model.decision_function(x))


@pytest.mark.parametrize("labels", ["four", "three_names"])
def test_probabilities_come_as_maps_by_default(labels):
    x, _ = samples("forest", 60, seed=0)
    model = clone(CLASSIFIERS["forest"]).fit(x, np.resize(LABELS[labels], len(x)))
    _, maps = run(model, x)
    scores = [[row[label] for label in model.classes_.tolist()] for row in maps]
    assert_near(np.array(scores), model.predict_proba(x))


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor(name):
    model = clone(REGRESSORS[name]).fit(*samples(name, 200, seed=0))
    x, _ = samples(name, 301, seed=1)
    assert_near(run(model, x)[0], model.predict(x))


@pytest.mark.parametrize("name", ["extra_trees", "ridge"])
def test_several_targets(name):
    x, y = samples(name, 200, seed=0)
    model = clone(REGRESSORS[name]).fit(x, np.stack([y, y * y, x[:, 5]], 1))
    assert_near(run(model, x[::-1].copy())[0], model.predict(x[::-1]))


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformer(name):
    x, _ = samples(name, 101, seed=0)
    x[3] = 0
    model = clone(TRANSFORMERS[name]).fit(x)
    assert_near(run(model, x)[0], model.transform(x))


@pytest.mark.parametrize("categories", [LABELS["four"], LABELS["three_names"]], ids=["int", "str"])
@pytest.mark.parametrize(
    "encoder",
    [
        prepare.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        prepare.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    ],
    ids=["one_hot", "ordinal"],
)
def test_encoder_with_an_unknown_category(encoder, categories):
    generator = np.random.default_rng(0)
    model = clone(encoder).fit(generator.choice(categories[1:], (50, 3)))
    x = generator.choice(categories, (77, 3))
    np.testing.assert_array_equal(run(model, x)[0], model.transform(x))
