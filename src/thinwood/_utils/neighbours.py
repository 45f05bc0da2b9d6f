"""Exact nearest neighbours, which are the same on any number of threads, ties included."""

import numpy as np

from thinwood._utils.arrays import Array, Ints
from thinwood._utils.execution import in_parts
from thinwood._utils.jit import borrowing_kernel
from thinwood._utils.lanes import N_LANES, if_greater, load, repeated, store, total

_TILE = 4 * N_LANES  # points whose distances are summed together
_BYTES_IN_CACHE = 2**14


def nearest(queries: Array, points: Array, n_neighbours: int, n_threads: int = 1) -> Ints:
    """Return (queries, neighbours) positions among the points, the nearest first."""
    filling = np.full((-len(points) % _TILE, points.shape[1]), np.inf)
    tiles = np.vstack([points, filling]).reshape(-1, _TILE, points.shape[1]).transpose(0, 2, 1)
    tiles, queries = (np.ascontiguousarray(array, np.float32) for array in (tiles, queries))
    found = np.zeros((len(queries), n_neighbours), np.int64)
    distances = np.full(found.shape, np.inf, np.float32)

    def search(start: int, stop: int) -> None:
        part, room = slice(start, stop), np.empty(_TILE, np.float32)
        _search(queries[part], tiles, found[part], distances[part], room)

    in_parts(search, len(queries), n_threads, len(queries) * tiles.size // N_LANES)
    return found


@borrowing_kernel
def _search(queries: Array, tiles: Array, found: Ints, distances: Array, room: Array) -> None:
    n_tiles, last = _BYTES_IN_CACHE // (4 * _TILE * tiles.shape[1]) + 1, found.shape[1] - 1
    for first in range(0, len(tiles), n_tiles):
        for query in range(len(queries)):
            point, near, far = queries[query], found[query], distances[query]
            for tile in range(first, min(first + n_tiles, len(tiles))):
                a = b = c = d = repeated(0.0)
                for axis in range(len(point)):
                    others, at = tiles[tile, axis], point[axis]
                    to_a, to_b = load(others, 0) - at, load(others, N_LANES) - at
                    to_c, to_d = load(others, 2 * N_LANES) - at, load(others, 3 * N_LANES) - at
                    a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
                one, other = if_greater(a, b, b, a), if_greater(c, d, d, c)
                if not total(if_greater(far[last], if_greater(one, other, other, one), 1.0, 0.0)):
                    continue
                for lanes, values in enumerate((a, b, c, d)):
                    store(room, N_LANES * lanes, values)
                for lane in range(_TILE):
                    place, distance = last, room[lane]
                    if distance < far[last]:
                        while place and far[place - 1] > distance:
                            far[place], near[place] = far[place - 1], near[place - 1]
                            place -= 1
                        far[place], near[place] = distance, _TILE * tile + lane
