import pytest
import torch
import torch.nn.functional as F

from hcore_init import convexify
from hcore_init.errors import UserError
from hcore_init.models.siamese import SiameseLSTM

PAIRS = torch.tensor([[[1, 2, 0, 0], [3, 4, 5, 6]], [[7, 0, 0, 0], [2, 2, 1, 0]], [[4, 5, 0, 0], [4, 5, 0, 0]]])


@pytest.mark.parametrize("delta", [None, 0.5])
def test_logits_match_unbatched_lstm(delta):
    torch.manual_seed(0)
    model = SiameseLSTM(torch.randn(8, 4), hidden=6)
    model = convexify(model, delta) if delta else model
    final_states = [[model.lstm(model.embeddings[ids[ids > 0]])[0][-1] for ids in pair] for pair in PAIRS]
    duplicate_logits = (
        model.scale * torch.stack([F.cosine_similarity(*states, dim=0) for states in final_states]) + model.offset
    )
    expected = torch.stack([torch.zeros(3), duplicate_logits], 1)
    torch.testing.assert_close(model(PAIRS), expected)
    assert torch.equal(model(F.pad(PAIRS, (0, 5))), model(PAIRS))
    losses = [F.cross_entropy(logits, torch.tensor([0, 1, 1])) for logits in (model(PAIRS), expected)]
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))


def test_word_vectors_are_neither_trained_nor_saved():
    assert "embeddings" not in SiameseLSTM(torch.randn(8, 4, requires_grad=True)).state_dict()


def test_images_are_rejected():
    with pytest.raises(UserError, match="dataset=quora"):
        SiameseLSTM(torch.randn(8, 4))(torch.zeros(2, 1, 8, 8))
