from hypothesis import given, strategies as st

from layerfold.lowering.kernels import InstructionSet
from layerfold.lowering.kernels.arm import Neon, NeonDotprod, NeonI8mm
from layerfold.lowering.kernels.tiling import choose_tile
from layerfold.lowering.kernels.x86 import Avx2, Avx512Vnni
from layerfold.lowering.loops import balanced, chunks

sizes = st.integers(1, 2000)
isas = st.sampled_from([InstructionSet(), Neon(), NeonDotprod(), NeonI8mm(), Avx2(), Avx512Vnni()])


@given(st.sampled_from([balanced, chunks]), sizes, st.integers(1, 20))
def test_runs_cover_each_item_once(split, total, size):
    runs = split(total, size)
    covered = [run.first + item for run in runs for item in range(run.count * run.size)]
    assert covered == list(range(total))
    assert max(run.size for run in runs) <= size


@given(isas, sizes, sizes, st.booleans())
def test_a_tile_fits_the_layer_and_the_registers(isa, pixels, channels, overlap):
    rows, columns = choose_tile(isa, isa.integers, pixels, channels, overlap, widens=False)
    assert rows <= pixels
    assert (columns - 1) * isa.lanes < channels
    assert rows * columns + 2 <= isa.registers


@given(isas)
def test_a_large_layer_gets_enough_sums_to_hide_the_latency(isa):
    rows, columns = choose_tile(isa, isa.floats, 3136, 384, overlap=True, widens=False)
    assert rows * columns >= isa.sums_in_flight
