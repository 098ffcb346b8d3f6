from habitd.trainer.model.packing import TokenPath, pack, split


def test_a_shared_prefix_is_packed_once_and_branches_do_not_see_each_other():
    packed = pack([TokenPath((1, 2), (3, 9)), TokenPath((1, 4), (9,))])
    assert packed.tokens_T.tolist() == [1, 2, 3, 4]
    assert packed.positions_T.tolist() == [0, 1, 2, 1]
    assert packed.sees_TT[3].tolist() == [True, False, False, True]
    assert packed.predictors_A.tolist() == [1, 2, 3]


def test_packs_count_what_is_shared_once_and_split_no_group():
    a, b, c = (TokenPath((1, 2, n), (9,)) for n in (3, 4, 5))
    assert split([[a], [b], [c]], most=4) == [[a, b], [c]]
    assert split([[a], [b, c]], most=3) == [[a], [b, c]]
