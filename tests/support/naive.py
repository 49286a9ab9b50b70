"""The papers' equations for one unpadded sentence, in float64, from a checkpoint's keys alone."""

import math

import torch


def rotated(head):
    """Takes (length, head width) as complex numbers, whose imaginary parts are its second half."""
    half = head.size(1) // 2
    angles = torch.outer(
        torch.arange(len(head)).double(), 1e4 ** (-torch.arange(half).double() / half)
    )
    turned = torch.complex(head[:, :half], head[:, half:]) * (1j * angles).exp()
    return torch.cat([turned.real, turned.imag], 1)


class NaiveTransformer:
    """`combinations`, `depths` and `heads` are the encoder's and the decoder's.

    `modern` means RMSNorm, rotary positions, SwiGLU and QK-norm.
    """

    def __init__(self, weights, scheme, combinations, depths, heads, modern=False):
        self.modern = modern
        self.w = {key: value.double() for key, value in weights.items()}
        self.scheme, self.norm_first = scheme, scheme in ("prenorm", "subln", "normformer")
        self.combination, self.depth, self.heads = (
            dict(zip(("encoder", "decoder"), pair, strict=True))
            for pair in (combinations, depths, heads)
        )
        n, m = depths
        self.alpha = {"encoder": 1, "decoder": 1}
        if scheme == "deepnorm" and n and m:
            self.alpha = {"encoder": 0.81 * (n**4 * m) ** (1 / 16), "decoder": (3 * m) ** (1 / 4)}
        elif scheme == "deepnorm":
            self.alpha = {"encoder": (2 * n) ** (1 / 4), "decoder": (2 * m) ** (1 / 4)}

    def logits(self, source, target):
        """`source` is None for a language model."""
        memories = None if source is None else self.stack("encoder", source, None)
        features = self.stack("decoder", target, memories)[0]
        return features @ self.w["decoder.output_projection.weight"].T

    def masked_logits(self, tokens):
        x = self.activation(self.linear("lm_head.dense", self.stack("encoder", tokens, None)[0]))
        x = self.norm("lm_head.layer_norm", x)
        return x @ self.w["encoder.embed_tokens.weight"].T + self.w["lm_head.bias"]

    def activation(self, x):
        return x * (1 + (x / math.sqrt(2)).erf()) / 2 if "lm_head.bias" in self.w else x.relu()

    def inner_norm(self, name, x):
        is_ffn = name.endswith("ffn_inner_norm")
        if self.scheme == "rfixup" and is_ffn:
            return x + self.w[f"{name}.shift"]
        if self.scheme == "normformer" and is_ffn:
            return self.norm(name, x)
        return self.norm(name, x) if self.scheme == "subln" and "encoder_attn" not in name else x

    def linear(self, name, x):
        bias = 0 if self.scheme == "rfixup" and ".layers." in name else self.w[f"{name}.bias"]
        return x @ self.w[f"{name}.weight"].T + bias

    def norm(self, name, x):
        if self.modern and name != "lm_head.layer_norm":
            return x / (x.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt() * self.w[f"{name}.weight"]
        centred = x - x.mean(-1, keepdim=True)
        unit = centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
        return unit * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def embed(self, side, tokens):
        table = self.w[f"{side}.embed_tokens.weight"]
        if "lm_head.bias" in self.w:
            learned = self.w.get("encoder.embed_positions.weight")
            positions = 0 if self.modern else learned[2 : len(tokens) + 2]
            return self.norm("encoder.layernorm_embedding", table[tokens] + positions)
        if self.modern:
            return table[tokens] * math.sqrt(table.size(1))
        half = table.size(1) // 2
        rates = 10000 ** (-torch.arange(half).double() / (half - 1))
        angles = torch.outer(torch.arange(len(tokens)).double() + 2, rates)
        return table[tokens] * math.sqrt(2 * half) + torch.cat([angles.sin(), angles.cos()], 1)

    def attention(self, name, heads, x, memory, causal):
        queries = self.linear(f"{name}.q_proj", x).chunk(heads, 1)
        keys, values = (
            self.linear(f"{name}.{role}_proj", memory).split(queries[0].size(1), 1) for role in "kv"
        )
        outputs = []
        for head, q in enumerate(queries):
            k, v = keys[head * len(keys) // heads], values[head * len(keys) // heads]
            if self.modern and name.endswith("self_attn"):
                q, k = (
                    rotated(self.norm(f"{name}.q_norm", q)),
                    rotated(self.norm(f"{name}.k_norm", k)),
                )
            scores = (q @ k.T / math.sqrt(q.size(1))).exp()
            scores = scores.tril() if causal else scores
            outputs.append(scores / scores.sum(1, keepdim=True) @ v)
        if self.scheme == "normformer" and name.endswith("self_attn"):
            gains = self.w[f"{name}.inner_norm.gain"]
            outputs = [gain * output for gain, output in zip(gains, outputs, strict=True)]
        mixed = self.inner_norm(f"{name}.inner_norm", torch.cat(outputs, 1))
        return self.linear(f"{name}.out_proj", mixed)

    def feed_forward(self, name, x):
        shift = self.w[f"{name}.ffn_join.hidden.shift"] if self.scheme == "rfixup" else 0
        if self.modern:
            values, gate = self.linear(f"{name}.fc1", x).chunk(2, 1)
            hidden = values * (gate + shift) / (1 + (-gate - shift).exp())
        else:
            hidden = self.activation(self.linear(f"{name}.fc1", x) + shift)
        return self.linear(f"{name}.fc2", self.inner_norm(f"{name}.ffn_inner_norm", hidden))

    def layer(self, side, index, x, memory):
        name, heads = f"{side}.layers.{index}", self.heads[side]
        causal = side == "decoder"
        sublayers = {
            "self_attn": lambda y: self.attention(f"{name}.self_attn", heads, y, y, causal),
            "encoder_attn": lambda y: self.attention(
                f"{name}.encoder_attn", heads, y, memory, False
            ),
            "final": lambda y: self.feed_forward(name, y),
        }
        if memory is None:
            del sublayers["encoder_attn"]
        layer_input = x
        for kind, f in sublayers.items():
            norm = f"{name}.{kind}_layer_norm"
            join = f"{name}.{kind.replace('final', 'ffn')}_join"
            if self.scheme == "normformer" and kind == "self_attn":
                x = x + self.norm(f"{join}.output_norm", f(self.norm(norm, x)))
            elif self.norm_first:
                x = x + f(self.norm(norm, x))
            elif self.scheme == "rezero":
                x = x + self.w[f"{name}.self_attn_join.gate"] * f(x)
            elif self.scheme == "rfixup":
                x = x + self.w[f"{join}.gain"] * f(x + self.w[f"{join}.input.shift"])
            elif self.scheme == "tfixup":
                x = x + f(x)
            elif self.scheme == "branchnorm":
                x = self.norm(norm, x + self.w[f"{side}.branch_ramp.scale"] * f(x))
            elif self.scheme == "admin":
                x = self.norm(norm, self.w[f"{join}.omega"] * x + f(x))
            elif self.scheme == "b2t" and kind == "final":
                x = self.norm(norm, layer_input + x + f(x))
            else:
                x = self.norm(norm, self.alpha[side] * x + f(x))
        return x

    def row(self, side, outputs):
        """What comes after the layers that gave `outputs`."""
        r, kind = len(outputs) - 1, self.combination[side]
        if kind in ("none", "transparent") or (kind == "fusion" and r < self.depth[side]):
            return outputs[r]
        w = self.w.get(f"{side}.history.weight")
        fixed = {"dense": [1] * (r + 1), "average": [1 / (r + 1)] * (r + 1), "fusion": w}
        row = fixed[kind] if kind in fixed else w[r]

        def norm(k, y):
            name = (
                "layer_norm" if kind == "fusion" and not self.norm_first else f"layer_norms.{k - 1}"
            )
            return y if k == 0 or kind == "dlcl_no_norm" else self.norm(f"{side}.history.{name}", y)

        if self.norm_first:
            return sum(row[k] * norm(k, y) for k, y in enumerate(outputs))
        return norm(r, sum(row[k] * y for k, y in enumerate(outputs)))

    def stack(self, side, tokens, memories):
        """A list of the one output, or of one for each decoder layer."""
        outputs = [self.embed(side, tokens)]
        for index in range(self.depth[side]):
            memory = memories and memories[index % len(memories)]
            outputs.append(self.layer(side, index, self.row(side, outputs), memory))
        tops = [self.row(side, outputs)]
        if self.combination[side] == "transparent":
            shares = self.w["encoder.history.weight"].softmax(1)
            tops = [sum(s * y for s, y in zip(row, outputs, strict=True)) for row in shares]
        if self.scheme == "rfixup" and side == "encoder":
            gain, shift = (self.w[f"encoder.layer_norm.{name}"] for name in ("gain", "shift"))
            return [gain * (top + shift) for top in tops]
        return [self.norm(f"{side}.layer_norm", top) if self.norm_first else top for top in tops]
