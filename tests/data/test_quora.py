import csv
import io
import itertools

import numpy as np
import pytest
import torch

from hcore_init.data.glove import read_vectors
from hcore_init.data.questions import read_pairs
from hcore_init.data.quora import tokenize_text
from hcore_init.errors import UserError

HEADER = ["id", "qid1", "qid2", "question1", "question2", "is_duplicate"]
IDS = (7, 8, 9)  # the first three columns, which are not read
PAIRS = [
    ('What does "café" mean, really?', "n/a", 0),
    ("null", "NaN", 1),
    ('"Why is the sky blue?', "Why?", 1),
    ("Is it tall?", 'Is it 6"', 0),
    ('"Quoted"', "A; B", 1),
]
GLOVE_TEXT = ". . . 1 2 3\nat name@domain.com 4 5 6\n. 7 8 9\nat -1 .5 1e-05\n2.5 0 0 1\n\xa0 3 3 3\nat 0 0 0\n"


def format_quora_tsv(pairs, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"delimiter": "\t", "lineterminator": "\n", **dialect})
    writer.writerows([HEADER, *([*IDS, *pair] for pair in pairs)])
    return text.getvalue()


def format_kaggle_csv(pairs):
    return format_quora_tsv(pairs, delimiter=",", quoting=csv.QUOTE_ALL)


def format_glue_tsv(pairs):
    rows = [HEADER, *([*IDS, *pair] for pair in pairs)]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="file.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


FILE_VARIANTS = {
    "as published": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n") + " ",
    "no final newline": str.rstrip,
}
HEADER_VARIANTS = {
    "letter case": lambda text: text.replace("question", "QUESTION").replace("is_duplicate", "Is Duplicate"),
    "title": lambda text: "Exported pairs\n" + text,
}


@pytest.mark.parametrize("format_pairs", [format_quora_tsv, format_kaggle_csv, format_glue_tsv])
@pytest.mark.parametrize("variant", FILE_VARIANTS | HEADER_VARIANTS)
def test_file_format_does_not_change_pairs(write_file, format_pairs, variant):
    assert read_pairs(write_file((FILE_VARIANTS | HEADER_VARIANTS)[variant](format_pairs(PAIRS)))) == (PAIRS, 0)


@pytest.mark.parametrize("format_pairs", [format_quora_tsv, format_kaggle_csv])
def test_quoted_line_break_or_tab_is_text(write_file, format_pairs):
    pairs = [("Two\nlines?", "A\ttab and\n\na gap", 1), *PAIRS]
    assert read_pairs(write_file(format_pairs(pairs))) == (pairs, 0)


def test_skipped_rows_are_counted_in_warning(write_file, caplog):
    text = format_quora_tsv([PAIRS[0], ("Alone?", "", 0), (" ", "Blank?", 1), ("A", "B", "maybe"), PAIRS[1]])
    assert read_pairs(write_file(text + "a broken row\n7\t8\t9\tA\tB\t1\textra\n")) == (PAIRS[:2], 5)
    assert "skipped 5 of 7 rows, first at line 3" in caplog.text


def test_unescaped_quotes_never_merge_rows(write_file, caplog):
    for questions in itertools.product(["a", '"a', 'a"', '""a', '"a"a'], repeat=4):
        pairs = [(*questions[:2], 0), (*questions[2:], 1)]
        assert read_pairs(write_file(format_glue_tsv(pairs))) == (pairs, 0)
    assert "Reading quotes as plain text" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_quora_tsv(PAIRS)[:-6], "truncated in line 6"),
        (format_kaggle_csv(PAIRS)[:-8], "line 6: a quote is unescaped or never closed"),
        ("test_id,question1,question2\n0,A,B\n", "no labels: use their train file"),
        ("", "no header"),
        (format_quora_tsv(PAIRS).encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_invalid_pair_file_raises_error_with_cause(write_file, content, message):
    with pytest.raises(UserError, match=rf"file\.txt.*{message}"):
        read_pairs(write_file(content))


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_glove_token_may_contain_spaces(write_file, variant):
    vectors = read_vectors(write_file(FILE_VARIANTS[variant](GLOVE_TEXT)), {".", "at", "2.5", "absent"})
    expected = {".": [7, 8, 9], "at": [-1, 0.5, 1e-5], "2.5": [0, 0, 1]}
    np.testing.assert_equal(vectors, {word: np.float32(vector) for word, vector in expected.items()})


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("vector_lines", ["at 1 2 3 \n", "at 1 2 3\n1000 4 5 6\n"])
def test_word2vec_header_is_skipped(write_file, variant, vector_lines):
    words = {"at", "1000"}
    expected = read_vectors(write_file(vector_lines), words)
    assert expected["at"].tolist() == [1, 2, 3]
    np.testing.assert_equal(
        read_vectors(write_file(FILE_VARIANTS[variant]("1000 3\n" + vector_lines)), words), expected
    )


def test_only_requested_vectors_are_parsed(write_file):
    path = write_file(GLOVE_TEXT + "malformed x y z\n")
    assert list(read_vectors(path, {"at"})) == ["at"]
    with pytest.raises(UserError, match="line 8, does not end in 3 numbers"):
        read_vectors(path, {"malformed"})


@pytest.mark.parametrize(
    ("content", "message"),
    [(GLOVE_TEXT + "last 0.1 0.", "line 8.*truncated"), ("", "empty"), (b"PK\x03\x04\xff\xfe", r"\.txt files")],
)
def test_invalid_glove_file_raises_error_with_cause(write_file, content, message):
    with pytest.raises(UserError, match=rf"file\.txt.*{message}"):
        read_vectors(write_file(content), {"at"})


def test_tokenization_matches_glove():
    text = "Isn\N{RIGHT SINGLE QUOTATION MARK}t O'Brien's\xa0well-known 'small' car 2.5m (long)?"
    assert " ".join(tokenize_text(text)) == "is n't o'brien 's well-known ' small ' car 2.5m ( long ) ?"


@pytest.fixture
def load_numbered_pairs(load_dataset, write_file):
    """Pair N is "Pair N" and "pair-N, unheard of", and the vector of the word N is (N, 1)."""
    pairs = [(f"Pair {number}", f"pair-{number}, unheard of", number % 2) for number in range(30)]
    write_file(format_quora_tsv([*pairs, ("", "?", 0)]), "data/quora.tsv")
    number_vectors = "".join(f"{number} {number} 1\n" for number in range(30))
    write_file(number_vectors + "pair -1 -1\n- -2 -2\nunused 5 5\n", "data/glove.2d.txt")
    sizes = {"train_size": 12, "validation_size": 6, "test_size": 8}
    return lambda **options: load_dataset("quora", **sizes | options)


def decode_pair_numbers(data, split):
    return data.model_arguments["embeddings"][split.inputs[:, 0, 1], 0].long().tolist()


def test_token_ids_map_to_expected_vectors_and_labels(load_numbered_pairs):
    data = load_numbered_pairs()
    embeddings = data.model_arguments["embeddings"]
    assert (data.train.inputs.dtype, embeddings.dtype) == (torch.int64, torch.float32)
    assert data.train.inputs.shape == (12, 2, 6) and data.classes == ("different", "duplicate")
    pair_numbers = decode_pair_numbers(data, data.train)
    for (first, second), number in zip(embeddings[data.train.inputs].tolist(), pair_numbers, strict=True):
        assert first == [[-1, -1], [number, 1]] + [[0, 0]] * 4
        assert second[:3] == [[-1, -1], [-2, -2], [number, 1]]
    assert data.train.targets.tolist() == [number % 2 for number in pair_numbers]
    assert (data.train.inputs[:, 0, 2:] == 0).all()
    assert len(embeddings.unique(dim=0)) == len(embeddings) == 1 + 26 + 5  # unknown words differ too
    expected = {"vectors": "glove.2d.txt", "vector_size": 2, "skipped_rows": 1, "words_without_vector": 3}
    assert expected.items() <= data.metadata.items()


def test_splits_are_disjoint_and_follow_split_seed(load_numbered_pairs):
    data, smaller_data = load_numbered_pairs(), load_numbered_pairs(train_size=3, max_tokens=2)
    pair_numbers = [
        number for split in (data.test, data.validation, data.train) for number in decode_pair_numbers(data, split)
    ]
    assert pair_numbers == np.random.RandomState(0).permutation(30)[:26].tolist()
    assert decode_pair_numbers(smaller_data, smaller_data.test) == pair_numbers[:8]
    assert smaller_data.train.inputs.shape == (3, 2, 2)
    reseeded_data = load_numbered_pairs(split_seed=1)
    assert decode_pair_numbers(reseeded_data, reseeded_data.test) != pair_numbers[:8]


def test_too_few_pairs_or_unrelated_vectors_are_rejected(load_numbered_pairs, write_file):
    with pytest.raises(UserError, match=r"30 valid pairs.*needs 31.*dataset\.train_size"):
        load_numbered_pairs(train_size=17)
    with pytest.raises(UserError, match="a vector for no word"):
        load_numbered_pairs(vectors=write_file("hund 1 2\n"))
