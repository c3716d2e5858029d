import numpy as np
import torch

from stwarp._registration.volume import Volume


def test_a_layer_that_is_hollow_in_a_brain_is_learnt_within_its_region():
    reference = np.broadcast_to(np.repeat([1, 1, 1, 1, 1, 1, 9, 1], 4), (4, 32, 32)).astype(np.float32)
    volume = Volume(reference, np.ones(reference.shape, np.int32), np.array([False, True]), (0, 0, 0), (1, 1, 1))
    pile = volume.pile("coronal", torch.device("cpu"))
    cells = torch.from_numpy(reference < 9).float()
    taught = pile.shaded.taught(pile.raster.grid.points(cells.device), cells.reshape(1, -1), amounts=1)
    torch.testing.assert_close(taught.painted().values[1], cells, atol=0.02, rtol=0)
