"""The built-in models, which are plain `nn.Module`s, and the code that builds a model from a config."""
