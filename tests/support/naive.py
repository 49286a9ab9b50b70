"""The papers' equations for one unpadded sentence, in float64, from a checkpoint's keys alone."""

import math

import torch


class NaiveTransformer:
    def __init__(self, weights, scheme, dlcl, depths, heads):
        self.w = {key: value.double() for key, value in weights.items()}
        self.scheme, self.dlcl = scheme, dlcl
        self.depth = dict(zip(("encoder", "decoder"), depths, strict=True))
        self.heads = dict(zip(("encoder", "decoder"), heads, strict=True))
        n, m = depths
        self.alpha = {"encoder": 1, "decoder": 1}
        if scheme == "deepnorm":
            self.alpha = {"encoder": 0.81 * (n**4 * m) ** (1 / 16), "decoder": (3 * m) ** (1 / 4)}

    def logits(self, source, target):
        features = self.stack("decoder", target, self.stack("encoder", source, None))
        return features @ self.w["decoder.output_projection.weight"].T

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, name, x):
        centred = x - x.mean(-1, keepdim=True)
        unit = centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
        return unit * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def embed(self, side, tokens):
        table = self.w[f"{side}.embed_tokens.weight"]
        half = table.size(1) // 2
        rates = 10000 ** (-torch.arange(half).double() / (half - 1))
        angles = torch.outer(torch.arange(len(tokens)).double() + 2, rates)
        return table[tokens] * math.sqrt(2 * half) + torch.cat([angles.sin(), angles.cos()], 1)

    def attention(self, name, heads, x, memory, causal):
        queries = self.linear(f"{name}.q_proj", x).chunk(heads, 1)
        keys = self.linear(f"{name}.k_proj", memory).chunk(heads, 1)
        values = self.linear(f"{name}.v_proj", memory).chunk(heads, 1)
        outputs = []
        for q, k, v in zip(queries, keys, values, strict=True):
            scores = (q @ k.T / math.sqrt(q.size(1))).exp()
            scores = scores.tril() if causal else scores
            outputs.append(scores / scores.sum(1, keepdim=True) @ v)
        return self.linear(f"{name}.out_proj", torch.cat(outputs, 1))

    def layer(self, side, index, x, memory):
        name, heads = f"{side}.layers.{index}", self.heads[side]
        causal = side == "decoder"
        sublayers = {
            "self_attn": lambda y: self.attention(f"{name}.self_attn", heads, y, y, causal),
            "encoder_attn": lambda y: self.attention(
                f"{name}.encoder_attn", heads, y, memory, False
            ),
            "final": lambda y: self.linear(f"{name}.fc2", self.linear(f"{name}.fc1", y).relu()),
        }
        if memory is None:
            del sublayers["encoder_attn"]
        for kind, f in sublayers.items():
            norm = f"{name}.{kind}_layer_norm"
            if self.scheme == "prenorm":
                x = x + f(self.norm(norm, x))
            else:
                x = self.norm(norm, self.alpha[side] * x + f(x))
        return x

    def row(self, side, outputs):
        r = len(outputs) - 1
        if not self.dlcl:
            return outputs[r]
        w, norms = self.w[f"{side}.history.weight"], f"{side}.history.layer_norms"
        if self.scheme == "prenorm":
            later = (w[r, k] * self.norm(f"{norms}.{k - 1}", outputs[k]) for k in range(1, r + 1))
            return w[r, 0] * outputs[0] + sum(later)
        total = sum(w[r, k] * outputs[k] for k in range(r + 1))
        return self.norm(f"{norms}.{r - 1}", total) if r else total

    def stack(self, side, tokens, memory):
        outputs = [self.embed(side, tokens)]
        for index in range(self.depth[side]):
            outputs.append(self.layer(side, index, self.row(side, outputs), memory))
        top = self.row(side, outputs)
        return self.norm(f"{side}.layer_norm", top) if self.scheme == "prenorm" else top
