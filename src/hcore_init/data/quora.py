"""Quora Question Pairs as token ids, with the GloVe vector of each id."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hcore_init.data.checks import check_integer_options
from hcore_init.data.glove import WordVector, read_vectors
from hcore_init.data.questions import read_pairs
from hcore_init.data.splitting import create_permutation
from hcore_init.data.tensors import Data, Split
from hcore_init.errors import UserError

_CLITIC_PATTERN = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|m|ll|d))\b")
_TOKEN_PATTERN = re.compile(r"(?<= )'(?:s|re|ve|m|ll|d)\b|\w+(?:[-.']\w+)*|\S")
_SUBTOKEN_PATTERN = re.compile(r"\w+|\S")


def quora(
    data_dir: Path,
    path: str,
    vectors: str,
    train_size: int,
    validation_size: int,
    test_size: int,
    split_seed: int,
    max_tokens: int,
) -> Data:
    """The target of `dataset=quora`. `configs/dataset/quora.yaml` describes the options."""
    check_integer_options(1, train_size=train_size, validation_size=validation_size, max_tokens=max_tokens)
    check_integer_options(2, test_size=test_size)
    pairs, skipped_row_count = read_pairs(Path(path))
    split_sizes = [test_size, validation_size, train_size]  # in this order, train_size changes no other split
    sample_count = sum(split_sizes)
    if len(pairs) < sample_count:
        raise UserError(
            f"{path} has {len(pairs):,} valid pairs, and the split needs {sample_count:,}. "
            "Set dataset.path to the full file, "
            "or lower dataset.train_size, dataset.validation_size and dataset.test_size."
        )
    selected_pairs = [pairs[index] for index in create_permutation(len(pairs), split_seed)[:sample_count].tolist()]
    questions = [tokenize_text(text)[:max_tokens] for pair in selected_pairs for text in (pair.first, pair.second)]

    subtokens = {token: _SUBTOKEN_PATTERN.findall(token) for token in set().union(*questions)}
    word_vectors = read_vectors(Path(vectors), set(subtokens).union(*subtokens.values()))
    if not word_vectors:
        raise UserError(f"{vectors} has a vector for no word in {path}. Set dataset.vectors to a GloVe file.")
    # A token with a vector, such as "well-known", is not split. One without, such as "well-trodden-ish", is split.
    subtokens |= {token: [token] for token in word_vectors}
    questions = [[subtoken for token in tokens for subtoken in subtokens[token]][:max_tokens] for tokens in questions]

    vocabulary = sorted(set().union(*questions))
    embeddings = _build_embeddings(vocabulary, word_vectors)
    inputs = _encode_questions(questions, vocabulary).reshape(sample_count, 2, -1)
    targets = torch.tensor([pair.label for pair in selected_pairs])
    test, validation, train = map(Split, inputs.split(split_sizes), targets.split(split_sizes))
    metadata = {
        "vectors": Path(vectors).name,
        "vector_size": embeddings.shape[1],
        "pairs": len(pairs),
        "skipped_rows": skipped_row_count,
        "vocabulary": len(vocabulary),
        "words_without_vector": sum(word not in word_vectors for word in vocabulary),
    }
    return Data(
        train,
        test,
        ("different", "duplicate"),
        validation=validation,
        model_arguments={"embeddings": embeddings},
        metadata=metadata,
    )


def tokenize_text(text: str) -> list[str]:
    """Lower-case tokens as GloVe has them: "Isn't it 2.5?" gives is, n't, it, 2.5 and ?."""
    normalized_text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return _TOKEN_PATTERN.findall(_CLITIC_PATTERN.sub(r" \1", normalized_text))


def _encode_questions(questions: Sequence[Sequence[str]], vocabulary: Sequence[str]) -> Tensor:
    """Token ids from 1, padded on the right with 0."""
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary, 1)}
    padded_ids = np.zeros((len(questions), max(map(len, questions))), dtype=np.int64)
    for row, tokens in zip(padded_ids, questions, strict=True):
        row[: len(tokens)] = [token_ids[token] for token in tokens]
    return torch.from_numpy(padded_ids)


def _build_embeddings(vocabulary: Sequence[str], word_vectors: Mapping[str, WordVector]) -> Tensor:
    """Row 0 is for padding. A word without a vector gets a fixed random one, so that two rare names still differ."""
    vector_matrix = np.stack([word_vectors[word] for word in sorted(word_vectors)])
    shape = (1 + len(vocabulary), vector_matrix.shape[1])
    embeddings = np.random.RandomState(0).normal(0, vector_matrix.std(dtype=np.float64), shape)
    embeddings[0] = 0
    for token_id, word in enumerate(vocabulary, 1):
        if word in word_vectors:
            embeddings[token_id] = word_vectors[word]
    return torch.from_numpy(embeddings).float()
