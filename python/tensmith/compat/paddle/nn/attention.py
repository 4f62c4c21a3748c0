"""paddle.nn's attention and its encoder, without caches."""

import copy
from typing import Any

from tensmith.compat.paddle.nn import functional
from tensmith.nn import Dropout, Layer, LayerList, LayerNorm, Linear
from tensmith.nn.functional import attention
from tensmith.tensor import Tensor
from tensmith.tensor.operation import require


class MultiHeadAttention(Layer):
    """On [batch, length, embed_dim]. A mask of bools or integers says what may be attended to."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        *,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        require(embed_dim % num_heads == 0, f"{embed_dim} does not split into {num_heads} heads")
        self.num_heads, self.dropout = num_heads, dropout
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(kdim or embed_dim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(vdim or embed_dim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape([0, 0, self.num_heads, -1]).swapaxes(1, 2)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
    ) -> Any:
        keys = self._heads(self.k_proj(query if key is None else key))
        values = self._heads(self.v_proj(query if value is None else value))
        if attn_mask is not None and attn_mask.is_integer():
            attn_mask = attn_mask != 0
        queries = self._heads(self.q_proj(query))
        mixed = attention(queries, keys, values, attn_mask, self.dropout, False, self.training)
        return self.out_proj(mixed.swapaxes(1, 2).flatten(2))


class TransformerEncoderLayer(Layer):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        *,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.normalize_before, self.activation = normalize_before, getattr(functional, activation)
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        self.self_attn = MultiHeadAttention(d_model, nhead, attn_dropout)
        self.linear1 = Linear(d_model, dim_feedforward)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model)
        self.norm1, self.norm2 = (
            LayerNorm(d_model, layer_norm_eps),
            LayerNorm(d_model, layer_norm_eps),
        )
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

    def forward(self, src: Tensor, src_mask: Tensor | None = None) -> Any:
        if self.normalize_before:
            x = src + self.dropout1(self.self_attn(self.norm1(src), attn_mask=src_mask))
            return x + self._feed_forward(self.norm2(x))
        x = self.norm1(src + self.dropout1(self.self_attn(src, attn_mask=src_mask)))
        return self.norm2(x + self._feed_forward(x))


class TransformerEncoder(Layer):
    """The layers after the first are copies of it, with weights drawn afresh."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__()
        self.layers = LayerList([encoder_layer])
        for _ in range(num_layers - 1):
            self.layers.append(copy.deepcopy(encoder_layer).apply(_draw_afresh))
        self.norm = norm

    def forward(self, src: Tensor, src_mask: Tensor | None = None) -> Any:
        for layer in self.layers:
            src = layer(src, src_mask)
        return src if self.norm is None else self.norm(src)


def _draw_afresh(layer: Layer) -> None:
    if isinstance(layer, Linear):
        layer.weight = layer.create_parameter(layer.weight.shape)
