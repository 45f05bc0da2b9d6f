from fuzz_tables import outcome


def test_damaged_files_are_read_or_refused_in_one_line(tmp_path):
    assert {outcome(seed, tmp_path / "table") for seed in range(150)} == {"read", "refused"}
