from hypothesis import given, strategies as st

from layerfold.lowering.cpu.gemm.tiling import choose_tile
from layerfold.lowering.cpu.isa import InstructionSet
from layerfold.lowering.cpu.isa.arm import Neon, NeonDotprod, NeonI8mm
from layerfold.lowering.cpu.isa.x86 import Avx2, Avx512Vnni
from layerfold.lowering.emit.loops import balanced, chunks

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
    tile = choose_tile(isa, isa.integers, pixels, channels, overlap=overlap)
    assert tile.mr <= pixels
    assert tile.nr - isa.lanes < channels
    assert tile.mr * tile.nr // isa.lanes + 2 <= isa.registers


@given(isas)
def test_a_large_layer_gets_enough_accumulators_to_hide_the_latency(isa):
    tile = choose_tile(isa, isa.floats, 3136, 384)
    assert tile.mr * tile.nr // isa.lanes >= isa.accumulators_in_flight
