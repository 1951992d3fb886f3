"""The methods on architectures from the papers, torchvision, timm and transformers."""

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn.functional import cross_entropy

from hcore_init import dash_, fire_, gradinit_, hcore_normal_
from hcore_init.init.full_reset import full_reset_
from hcore_init.models.networks import cnn, mlp
from tests.init.helpers import ALL_METHODS, StateSnapshot, create_generator


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, padding="same", padding_mode="reflect"), nn.ReLU())
        self.encoder = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.decoder = nn.ConvTranspose2d(16, 8, 2, 2)
        self.head = nn.Sequential(nn.Conv2d(16, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))

    def forward(self, images):
        features = self.stem(images)
        return self.head(torch.cat([features, self.decoder(self.encoder(features))], 1))


def build_unet_task():
    images = torch.randn(8, 1, 8, 8)
    return UNet(), {"images": images}, lambda output: cross_entropy(output, (images[:, 0] > 0).long())


def build_transformer_task():
    source, target = torch.randn(2, 16, 4, 16)
    model = nn.Transformer(16, 2, 1, 1, 32, dropout=0, batch_first=True)
    return model, {"src": source, "tgt": target}, lambda output: cross_entropy(output[:, 0], target[:, 0].argmax(1))


def build_lstm_task():
    sequences = torch.randn(32, 5, 3)
    model = nn.LSTM(3, 16, batch_first=True)
    return model, {"input": sequences}, lambda output: (output[0][..., :3] - sequences.tanh() / 2).square().mean()


def build_bert_task():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=20, **sizes))
    tokens = torch.randint(1, 20, (8, 6))
    return model, {"input_ids": tokens, "labels": tokens}, lambda output: output.loss


def build_gpt2_task():
    config = transformers.GPT2Config(vocab_size=20, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    tokens = torch.arange(18).reshape(3, 6)
    return transformers.GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}, lambda output: output.loss


def build_timm_vit():
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_classes": 10}
    return timm.create_model("vit_tiny_patch16_224", **options)


def build_torchvision_vit():
    model = torchvision.models.VisionTransformer(32, 8, 2, 4, 48, 96, num_classes=10)
    nn.init.normal_(model.heads.head.weight)  # it starts at zero, which gives the other layers no gradient
    return model


def list_matrix_names(model):
    """The weights of the linear, convolution, attention and recurrent layers."""
    embeddings = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    matrices = {name: value for name, value in model.named_parameters() if "weight" in name and value.ndim > 1}
    return {name for name, value in matrices.items() if value not in embeddings}


TASK_BUILDERS = [build_unet_task, build_transformer_task, build_lstm_task, build_bert_task, build_gpt2_task]
CLASSIFIER_BUILDERS = {
    "cifar_cnn": lambda: cnn((3, 32, 32), 10),
    "mnist_cnn": lambda: cnn((3, 32, 32), 10, (10, 20), (50,), "relu", dropout=0.5),
    "sigmoid_mlp": lambda: mlp((3, 32, 32), 10, activation="sigmoid"),
    "resnet18": torchvision.models.resnet18,
    "mobilenet": torchvision.models.mobilenet_v3_small,
    "timm_vit": build_timm_vit,
    "torchvision_vit": build_torchvision_vit,
}


@pytest.mark.parametrize("build_task", TASK_BUILDERS)
def test_model_trains_after_hcore_init(build_task):
    model, inputs, compute_loss = build_task()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def run_step():
        optimizer.zero_grad()
        loss = compute_loss(model(**inputs))
        loss.backward()
        optimizer.step()
        return loss.item()

    initial_loss = run_step()
    snapshot = StateSnapshot(model)
    hcore_normal_(model, inputs, optimizer=optimizer)
    assert list_matrix_names(model) <= snapshot.find_changed_tensors()
    assert not any("embeddings" in name or ".wte." in name for name in snapshot.find_changed_tensors())
    losses = [run_step() for _ in range(100)]
    assert losses[-1] < initial_loss / 3


@pytest.mark.parametrize("initialize", [dash_, gradinit_])
@pytest.mark.parametrize("build_task", TASK_BUILDERS)
def test_gradient_methods_take_keyword_inputs_and_a_loss_function(initialize, build_task):
    model, inputs, compute_loss = build_task()
    snapshot = StateSnapshot(model)
    initialize(model, batches=[(inputs, None)], loss_fn=lambda output, targets: compute_loss(output))
    assert list_matrix_names(model) <= snapshot.find_changed_tensors()
    assert compute_loss(model(**inputs)).isfinite()


@pytest.mark.parametrize("method_name", ["hcore", "fire", "dash", "gradinit"])
@pytest.mark.parametrize("model_name", CLASSIFIER_BUILDERS)
def test_method_changes_every_matrix_of_a_classifier(method_name, model_name):
    model, images = CLASSIFIER_BUILDERS[model_name](), torch.randn(4, 3, 32, 32)
    snapshot = StateSnapshot(model)
    # Two iterations limit the run time on ResNet-18.
    ALL_METHODS[method_name](model, images, **({"iterations": 2} if method_name == "fire" else {}))
    assert list_matrix_names(model) <= snapshot.find_changed_tensors()
    assert model.eval()(images).isfinite().all()
    assert model.train()(images).isfinite().all()


def test_fire_finds_the_query_and_key_projections_of_a_vit():
    assert fire_(build_timm_vit(), query_key_only=True).changed == ["blocks.0.attn.qkv", "blocks.1.attn.qkv"]


def test_full_reset_replaces_all_state_of_a_trained_vit():
    first_model, second_model = build_timm_vit(), build_timm_vit()
    for parameter in second_model.parameters():
        parameter.data += 1
    for model in (first_model, second_model):
        full_reset_(model, generator=create_generator())
    torch.testing.assert_close(first_model.state_dict(), second_model.state_dict(), rtol=0, atol=0)


def test_hugging_face_conv1d_is_a_transposed_linear_layer():
    conv, linear = transformers.pytorch_utils.Conv1D(7, 12), nn.Linear(12, 7)
    linear.weight.data = conv.weight.data.T.clone()
    for layer in (conv, linear):
        hcore_normal_(layer, None, generator=create_generator())
    assert torch.equal(conv.weight.T, linear.weight)
