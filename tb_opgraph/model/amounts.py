"""Numbers of the model whose range is checked when a stored file is read."""

from typing import Annotated

from msgspec import Meta

# A count or a size.
Count = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
# A time, a share or a mean. Its sums and squares stay finite.
Amount = Annotated[float, Meta(ge=0, lt=1e19)]
# The product of a tensor's sizes, which can pass 64 bits where the tensor was never allocated.
Product = Annotated[int, Meta(ge=0)]
