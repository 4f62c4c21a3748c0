"""What is not a plain numeric tensor: strings, sequences, optionals and maps; and cancelling."""

import re
import signal
import threading

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import tensmith
from operator_cases import by_onnxruntime

RANDOM = np.random.default_rng(0)
WORDS = np.array(
    ["", "a", "The", "the", "naïve", "ÉTÉ", "日本", *(f"w{i}" for i in range(90))], object
)


def parse(graph, **weights):
    header = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} graph {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def words(*shape, among=12):
    return RANDOM.choice(WORDS[:among], shape)


def numbers(*shape):
    return RANDOM.integers(-9, 9, shape).astype(np.float32)


def assert_same(result, expected):
    assert type(result) is type(expected)
    if isinstance(expected, list):
        for item, expected_item in zip(result, expected, strict=True):
            assert_same(item, expected_item)
    elif isinstance(expected, np.ndarray):
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        np.testing.assert_array_equal(result, expected, strict=True)
    else:
        assert result == expected


def check(model, *runs, reference=by_onnxruntime):
    """Each run comes twice, the second time from the cache of plans."""
    expected = [reference(model, feeds) for feeds in runs]
    for engine in ("optimized", "reference"):
        session = tensmith.Session(model, engine=engine)
        for feeds, outputs in [*zip(runs, expected, strict=True)] * 2:
            assert_same(list(session.run(feeds).values()), outputs)


def test_strings_are_moved_compared_and_joined():
    graph = """(string[n, 7] x, int64[7] ids) => (string[?, ?] y, bool[?, ?] same) {
        picked = Gather(table, ids)
        same = Equal(x, picked)
        joined = StringConcat(x, picked)
        chosen = Where(same, x, joined)
        both = Concat<axis = 0>(chosen, x)
        y = Transpose(both)
    }"""
    runs = [{"x": words(n, 7), "ids": RANDOM.integers(0, 12, 7)} for n in (33, 33, 1)]
    check(parse(graph, table=WORDS), *runs)


def test_text_made_in_a_loop_outlives_it():
    graph = """(string[3] x, int64 n) => (string[3] y, string[?, 3] all) {
        y, all = Loop(n, , x) <body = b (int64 i, bool c, string[3] s)
                                => (bool d, string[3] t, string[3] u) {
            d = Identity(c)
            digits = Cast<to = 8>(i)
            t = StringConcat(s, digits)
            u = Identity(t)
        }>
    }"""
    check(parse(graph), {"x": words(3), "n": np.array(13)})


@pytest.mark.parametrize("dtype", ["float", "int64", "uint64", "int8"])
def test_numbers_are_printed_and_parsed(dtype):
    code = onnx.TensorProto.DataType.Value(dtype.upper())
    graph = f"""({dtype}[n] x) => (string[n] text, {dtype}[n] y) {{
        text = Cast<to = 8>(x)
        y = Cast<to = {code}>(text)
    }}"""
    bits = RANDOM.integers(0, 2**64, 41, np.uint64)
    floats = np.float32([*RANDOM.normal(0, 1e4, 41), 1e20, 1e-7, np.inf, -np.inf, np.nan])
    check(parse(graph), {"x": floats if dtype == "float" else bits.astype(dtype)})


@pytest.mark.parametrize(
    "options", ['delimiter = "e "', "maxsplit = 2", 'delimiter = " ", maxsplit = 3']
)
def test_string_split(options):
    graph = f"""(string[n, 3] x) => (string[?, ?, ?] y, int64[?, ?] z) {{
        y, z = StringSplit<{options}>(x)
    }}"""
    lines = [" ".join(words(n % 7)) + " end " for n in range(33)]
    check(parse(graph), {"x": np.array(lines, object).reshape(11, 3)})


def test_string_normalizer():
    graph = """(string[n] x) => (string[?] y) {
        y = StringNormalizer<case_change_action = "UPPER", stopwords = ["THE", "été"]>(x)
    }"""

    def reference(_, feeds):
        kept = [word.upper() for word in feeds["x"] if word.lower() not in ("the", "été")]
        return [np.array(kept or [""], object)]

    check(parse(graph), {"x": words(57)}, {"x": WORDS[2:4]}, reference=reference)


def test_tf_idf_vectorizer():
    graph = """(string[n, m] x) => (float[n, 6] y) {
        y = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, max_gram_length = 3,
            max_skip_count = 2, ngram_counts = [0, 2, 8], ngram_indexes = [5, 0, 3, 1, 2, 4],
            weights = [0.5, 2.0, 3.0, 4.0, 5.0, 6.0],
            pool_strings = ["a", "the", "a", "a", "the", "a", "The", "the", "a", "the", "a"]>(x)
    }"""
    check(parse(graph), {"x": words(5, 67, among=4)}, {"x": words(3, 2, among=4)})


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "(a|b*|é)+1?",
        r"[^a\d]{2,3}.*?",
        r"(?:\w\W|[]b-é-]){1,}",
        r"^a*\b.\B.*$",
        "(a*)*b{0}|1{2}|",
    ],
)
def test_regex_agrees_with_python(pattern):
    model = parse('(string[n] x) => (bool[n] y) { y = RegexFullMatch<pattern = "">(x) }')
    model.graph.node[0].attribute[0].s = pattern.encode()
    x = np.array(["".join(RANDOM.choice(list("aab1é -"), n % 6)) for n in range(999)], object)
    expected = np.array([bool(re.fullmatch(pattern, text, re.ASCII)) for text in x])
    assert expected.any()
    check(model, {"x": x}, reference=lambda *_: [expected])


@pytest.mark.parametrize("options", ["sorted = 0", "axis = 1", "axis = 0, sorted = 0"])
def test_unique(options):
    graph = f"""(float[n, m] x) => (y, int64[?] a, int64[?] b, int64[?] c) {{
        y, a, b, c = Unique<{options}>(x)
    }}"""
    check(parse(graph), {"x": numbers(3, 41) // 9}, {"x": numbers(53, 3) // 9})


@pytest.mark.parametrize("is_centered", [0, 1])
def test_non_max_suppression(is_centered):
    graph = f"""(float[2, n, 4] boxes, float[2, 3, n] scores, int64[1] most) => (int64[?, 3] y) {{
        y = NonMaxSuppression<center_point_box = {is_centered}>(boxes, scores, most, iou, least)
    }}"""
    model = parse(graph, iou=np.float32([0.3]), least=np.float32([0.2]))
    feeds = {"boxes": RANDOM.random((2, 131, 4), "f"), "scores": RANDOM.random((2, 3, 131), "f")}
    check(model, *({**feeds, "most": np.array([most])} for most in (7, 1000)))


def test_structure_of_a_sequence_is_part_of_the_plan():
    graph = """(seq(float[?, 3]) s, float[n, 3] x, int64 at)
            => (seq(float[?, 3]) t, float[?, 3] y) {
        longer = SequenceInsert(s, x, at)
        other = SequenceInsert(s, x)
        t = SequenceMap(longer, other) <body = b (float[?, 3] p, float[?, 3] q) => (float[?, 3] r) {
            r = Concat<axis = 0>(p, q)
        }>
        y = ConcatFromSequence<axis = 0>(t)
    }"""
    lists = [[numbers(n, 3) for n in sizes] for sizes in ([5, 0, 77], [77, 5], [5, 0, 77])]
    runs = [{"s": s, "x": numbers(2, 3), "at": np.array(-at)} for at, s in enumerate(lists)]
    check(parse(graph), *runs)


def test_loop_grows_a_sequence_until_a_value_stops_it():
    graph = """(float[5] x) => (seq(float) all, seq(string) pieces) {
        empty = SequenceEmpty()
        last, all = Loop(limit, yes, x, empty) <body = b (int64 i, bool c, float[5] v, seq(float) s)
                                                => (bool d, float[5] w, seq(float) t) {
            w = Add(v, x)
            t = SequenceInsert(s, w)
            peak = ReduceMax<keepdims = 0>(w)
            d = Less(peak, bound)
        }>
        text = Cast<to = 8>(last)
        pieces = SplitToSequence(text, two)
    }"""
    constants = {"limit": np.array(999), "yes": np.array(True), "two": np.array(2)}
    model = parse(graph, bound=np.float32(90), **constants)
    check(model, {"x": np.float32([1, 2, 3, 4, 5])}, {"x": np.float32([1, 0, 0, 0, -1])})
    kernels = tensmith.Session(model).profile({"x": np.float32([1, 0, 0, 0, 0])})["kernels"]
    assert len(kernels) < 10 * 90, "an iteration must not repeat those before it"


@pytest.mark.parametrize(
    ("nodes", "is_rolled"),
    [
        ("t = SequenceInsert(s, w)", True),
        ("t = SequenceInsert(s, x)", True),
        ("zero = Sub(i, i)  t = SequenceInsert(s, w, zero)", False),
        ("n = SequenceLength(s)  item = Cast<to = 1>(n)  t = SequenceInsert(s, item)", False),
        ("item = Tile(w, list)  t = SequenceInsert(s, item)", False),
    ],
)
def test_loop_that_only_appends_needs_no_stage_for_each_item(nodes, is_rolled):
    graph = f"""(float[2] x) => (seq(float) all, float[2] last, float[?] peaks) {{
        one = SequenceConstruct(x)
        all, last, peaks = Loop(limit, yes, one, x) <body = b (
            int64 i, bool c, seq(float) s, float[2] v
        ) => (bool d, seq(float) t, float[2] w, float peak) {{
            w = Add(v, x)
            list = Reshape(i, flat)
            {nodes}
            peak = ReduceMax<keepdims = 0>(w)
            d = Less(peak, bound)
        }}>
    }}"""
    constants = {"limit": np.array(25), "yes": np.array(True), "flat": np.array([1])}
    model = parse(graph, bound=np.float32(30), **constants)
    check(model, *({"x": np.float32([1, step])} for step in (1, 2, 40)))
    session = tensmith.Session(model)
    session.run({"x": np.float32([1, 2])})
    assert (session.statistics.plans_built == 2) == is_rolled


def test_optional_may_be_none_or_left_out():
    graph = """(optional(float[2]) x) => (optional(float[2]) same, float[2] y) {
        same = Identity(x)
        has = OptionalHasElement(x)
        y = If(has) <then_branch = t () => (float[2] a) { a = OptionalGetElement(x) },
                     else_branch = e () => (float[2] b) { b = Identity(fallback) }>
    }"""
    fallback = numbers(2)
    model = parse(graph, fallback=fallback)

    def reference(_, feeds):
        return [feeds["x"], fallback if feeds["x"] is None else feeds["x"]]

    check(model, {"x": numbers(2)}, {"x": None}, reference=reference)
    assert tensmith.Session(model).run({})["same"] is None


def test_maps():
    graph = """(map(string, float) m, map(int64, float) k)
            => (seq(map(string, float)) z, int64[1, ?] dense, float[1, 9] sparse) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "é", "c"]>(m)
        rows = Mul(row, scales)
        z = ai.onnx.ml.ZipMap<classlabels_strings = ["x", "y", "ü"]>(rows)
        dense = ai.onnx.ml.CastMap<cast_to = "TO_INT64">(k)
        sparse = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 9>(k)
    }"""
    model = parse(graph, scales=numbers(17, 1))
    feeds = {"m": {"c": 1.5, "other": 7.0, "é": -2.0}, "k": {7: 2.5, 0: -3.5, 4: 9.0}}
    check(model, feeds)
    output = tensmith.Session(model).outputs[0]
    assert (output.kind, output.key_dtype, output.dtype) == ("sequence of maps", object, "float32")


@pytest.mark.parametrize(
    ("graph", "x", "message"),
    [
        ("(string[1] x) => (y) { y = Identity(x) }", ["a\0b"], "without NULs"),
        ("(string[1] x) => (y) { y = Identity(x) }", [3], "must be bytes or UTF-8 text"),
        ("(string[1] x) => (y) { y = Cast<to = 1>(x) }", ["1,5"], '"1,5", which is no number'),
        ("(string[1] x) => (y) { y = Add(x, x) }", ["a"], "does not take the type string"),
        ("(seq(float) x) => (y) { y = Shape(x) }", [], "input 0 must be a tensor"),
        ("(seq(float) x) => (y) { y = SequenceErase(x) }", [], "out of range"),
        ("(seq(float) x) => (y) { y = Identity(x) }", np.ones(2), "takes a list of arrays"),
        ('(string x) => (y) { y = RegexFullMatch<pattern = "(?i)a">(x) }', "a", "flags"),
        ('(string x) => (y) { y = RegexFullMatch<pattern = "(a">(x) }', "a", "not closed"),
    ],
)
def test_misuse_is_explained(graph, x, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.Session(parse(graph)).run({"x": x})


def test_builder_keeps_strings():
    builder = tensmith.Builder()
    builder.output(builder.initializer(WORDS.copy(), "words"))
    model = onnx.load_from_string(builder.finish().serialize())
    assert_same(numpy_helper.to_array(model.graph.initializer[0]), WORDS)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(string[2] x) => (y) { y = Identity(x) }", "strings cannot be exported"),
        ("(float[2] x) => (y) { y = SplitToSequence(x) }", '"y" is a sequence'),
        ("(seq(float) x) => (y) { y = SequenceLength(x) }", '"x" is a sequence'),
    ],
)
def test_export_refuses_them(graph, message, tmp_path):
    with pytest.raises(tensmith.UnsupportedError, match=message):
        tensmith.export(parse(graph), tmp_path / "out")


# Its state is a sequence, so it is unrolled, and each iteration's condition is a stage.
GROWING = """(bool go, float x) => (float y) {
    first = SequenceConstruct(x)
    all = Loop("", go, first) <body = b (int64 i, bool c, seq(float) s) => (d, t) {
        number = Cast<to = 1>(i)
        item = Add(x, number)
        t = SequenceInsert(s, item)
        d = Equal(item, item)
    }>
    last = Constant<value_int = -1>()
    y = SequenceAt(all, last)
}"""


def endless(outputs):
    """It ends only if `go` is false. Asked for its scan output, it is first run to be counted."""
    scans = (", rows", ", float r", "r = Identity(w)") if outputs == 2 else ("", "", "")
    graph = """(bool go, float x) => (float y{0}) {{
        y{0} = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool d, float w{1}) {{
            w = Neg(v)
            d = Equal(w, w)
            {2}
        }}>
    }}"""
    return parse(graph.format(*scans))


@pytest.mark.parametrize("engine", ["optimized", "reference"])
@pytest.mark.parametrize(
    "model", [endless(1), endless(2), parse(GROWING)], ids=["run", "counted", "unrolled"]
)
def test_endless_loop_is_cancelled(model, engine):
    session, stopped = tensmith.Session(model, engine=engine), threading.Event()

    def keep_cancelling():
        while not stopped.wait(0.01):
            session.cancel()

    thread = threading.Thread(target=keep_cancelling)
    thread.start()
    try:
        with pytest.raises(tensmith.CancelledError):
            session.run({"go": True, "x": 1.0})
    finally:
        stopped.set()
        thread.join()
    assert session.run({"go": False, "x": 1.0})["y"] == 1


@pytest.mark.parametrize("outputs", [1, 2])
def test_endless_loop_stops_on_ctrl_c(outputs):
    session = tensmith.Session(endless(outputs))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            session.run({"go": True, "x": 1.0})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert session.run({"go": False, "x": 1.0})["y"] == 1
