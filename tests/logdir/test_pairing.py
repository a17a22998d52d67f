import calendar

import pytest

from tb_opgraph.logdir.pairing import folder_times

NOON = calendar.timegm((2024, 3, 1, 12, 0, 0))


@pytest.mark.parametrize("zone_hours", [-8, 0, 5.5, 13])
def test_folder_names_in_any_time_zone_land_beside_their_graphs(zone_hours):
    first = NOON - zone_hours * 3600
    names = ["2024_03_01_12_00_00", "2024-03-01_12-40-00", "2024_13_01_00_00_00", "mine"]
    times = folder_times(names, [first - 20, first + 2380])
    assert times == {names[0]: first + 1, names[1]: first + 2401}
