"""The squeeze-and-excitation network (SENet), which computes a weight for each field from the means of all fields."""

from torch import Tensor, nn


class SENet(nn.Module):
    def __init__(self, field_count: int, reduction: int) -> None:
        super().__init__()
        bottleneck_size = max(1, field_count // reduction)
        self.narrow = nn.Linear(field_count, bottleneck_size, bias=False)  # the reduction layer
        self.wide = nn.Linear(bottleneck_size, field_count, bias=False)  # the expansion layer

    def forward(self, fields: Tensor) -> Tensor:
        """Return the field weights: (rows, fields, dim) to (rows, fields, 1).

        The weights start near 1 and never reach 0, so a logarithmic layer can read the weighted fields.
        """
        return 2 * self.wide(self.narrow(fields.mean(2)).relu()).sigmoid()[..., None]
