from torch.distributed.tensor.placement_types import Partial as Partial
from torch.distributed.tensor.placement_types import Replicate as Replicate
from torch.distributed.tensor.placement_types import Shard as Shard
