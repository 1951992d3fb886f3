"""The Siamese LSTM of the second paper's Table 2."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, embedding, pad
from torch.nn.utils.rnn import pack_padded_sequence

from hcore_init.convexity.scope import scale_activations
from hcore_init.errors import UserError


class SiameseLSTM(nn.Module):
    """Scores a pair of sentences by the cosine similarity of one LSTM's final states, over frozen word vectors.

    Takes token ids, [batch, 2, tokens], padded on the right with 0. Returns two logits for each pair:
    0 for "different", and `scale * cosine + offset` for "duplicate".
    """

    embeddings: Tensor

    def __init__(self, embeddings: Tensor, hidden: int = 100) -> None:
        super().__init__()
        self.register_buffer("embeddings", embeddings.detach().float(), persistent=False)
        self.lstm = nn.LSTM(embeddings.shape[1], hidden)
        # AdaDelta updates these two slowly. Initialized to 1 and 0, epoch 1 would only learn the majority class.
        self.scale = nn.Parameter(torch.tensor(10.0))
        self.offset = nn.Parameter(torch.tensor(-8.0))

    def forward(self, pairs: Tensor) -> Tensor:
        if pairs.ndim != 3 or pairs.shape[1] != 2 or pairs.is_floating_point():
            raise UserError(
                f"siamese_lstm takes token ids of shape [batch, 2, tokens], not {pairs.dtype} of shape "
                f"{list(pairs.shape)}. Use it with dataset=quora."
            )
        sentences = pairs.flatten(0, 1)
        lengths = sentences.count_nonzero(1).clamp_min(1).cpu()
        packed_ids = pack_padded_sequence(sentences, lengths, batch_first=True, enforce_sorted=False)
        packed_vectors = packed_ids._replace(data=embedding(packed_ids.data, self.embeddings))
        # On a packed CPU batch the convexified kernel is faster than torch's, so it also runs δ = 1.
        with scale_activations(1.0 if pairs.is_cpu else None):
            _, (final_states, _) = self.lstm(packed_vectors)
        first_states, second_states = final_states.view(len(pairs), 2, -1).unbind(1)
        duplicate_logits = self.scale * cosine_similarity(first_states, second_states) + self.offset
        return pad(duplicate_logits[:, None], (1, 0))
