from mqttflow.runtime.commit.entropy import BUFFER_BYTES, BufferedRandom


def test_no_bytes_are_given_twice_or_cut_short_where_a_buffer_ends():
    rng, sizes = BufferedRandom(), [16, 8, 13] * BUFFER_BYTES + [3 * BUFFER_BYTES]
    drawn = [rng.randbytes(size) for size in sizes]
    assert list(map(len, drawn)) == sizes and len(set(drawn)) == len(drawn)
