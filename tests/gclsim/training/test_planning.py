from collections import Counter

import pytest

import gcl
import topology
from gclsim import training
from gclsim_core.errors import InputError

TWO_NODES = topology.cluster("dgx-a100", nodes=2)
RESNET = training.MeasuredModel(50_000_000, "10 ms")


def collectives_of(step):
    operations = step.workload().operations
    return Counter(
        (one.name, len(one.ranks.groups[0]), one.cost.nbytes) for one in operations if one.communicates
    )


def test_a_measured_model_on_a_pod_is_its_passes_an_all_reduce_the_update_and_the_host():
    step = training.plan(RESNET, "pod16", batch=16 * 20 * 3, micro_batch=20, zero=0)
    all_reduce = gcl.predict("all_reduce", 50_000_000, "pod16", dtype="float16").seconds
    assert step.split["data communication"] == pytest.approx(all_reduce)
    assert step.seconds == pytest.approx(0.03 + all_reduce + training.FittedRates().host_seconds, abs=2e-4)
    assert step.utilisation is None


@pytest.mark.parametrize(
    ("model", "how", "micro_batch"),
    [
        ("bert-large", {"batch": 1024}, 16),
        ("bert-large", {"batch": 16 * 18}, 9),
        ("bert-large", {"batch": 1024, "pipeline": 2}, 1),
        ("gpt-22b", {"batch": 1024}, 1),  # It does not fit as it is.
    ],
)
def test_a_small_model_gets_a_micro_batch_that_keeps_a_gpu_busy(model, how, micro_batch):
    assert training.plan(model, TWO_NODES, sequence=512, **how).layout.micro_batch == micro_batch


def test_overlap_hides_all_but_the_last_bucket():
    model = training.MeasuredModel("250 MiB", "100 ms")
    apart, beside = (
        training.plan(
            model, topology.system("pod16").with_parameters(overlap=on), batch=16, micro_batch=1, zero=0
        )
        for on in (False, True)
    )
    bucket = gcl.predict("all_reduce", "25 MiB", "pod16", dtype="float16").seconds
    assert beside.split["data communication"] == pytest.approx(bucket)
    assert apart.split["data communication"] > 8 * bucket


def test_tensor_sharding_stays_within_a_rack():
    step = training.plan(RESNET, "pod128", batch=128, micro_batch=1)
    assert collectives_of(step) == {
        ("data reduce_scatter", 64, 50_000_000): 1,
        ("data all_reduce", 2, 50_000_000 / 64): 1,
        ("data all_gather", 64, 50_000_000 / 64): 1,
    }
    sharded = next(one for one in step.workload().operations if one.communicates)
    assert sharded.ranks.groups == (tuple(range(64)), tuple(range(64, 128)))
    assert step.split["crossing racks"] > 0


def test_experts_swap_tokens_and_reduce_only_among_their_holders():
    model = training.Transformer("moe", 2, 64, 4, 100, "llama", 128, experts=8, experts_per_token=2)
    found = collectives_of(training.plan(model, TWO_NODES, batch=16, sequence=32, expert=4))
    assert found["expert all_to_all", 4, 32 * 2 * 64 * 2] == 2 * 4
    assert found["data all_reduce", 4, 2 * 3 * 64 * 128 * 2] == 2


def test_zero_divides_the_state_as_its_paper_says():
    plain, *sharded = (
        training.plan("llama2-7b", TWO_NODES, batch=16, sequence=128, zero=zero).memory for zero in range(4)
    )
    count, layer = 6_738_415_616, 202_383_360
    assert plain[1:4] == (2 * count, 4 * count, 12 * count)
    assert sharded[0][1:4] == (2 * count, 4 * count, 12 * count / 16)
    assert sharded[1][1:4] == (2 * count, 4 * (count / 16 + layer), 12 * count / 16)
    assert sharded[2].weights == 2 * (count / 16 + 2 * layer)


def test_on_a_pod_the_defaults_are_graphcores():
    step = training.plan("bert-large", "pod16", batch=1536, sequence=512, micro_batch=2)
    layout = step.layout
    assert (layout.pipeline, layout.schedule, layout.zero, layout.recompute) == (4, "grouped", 1, "full")
    assert step.fits and layout.streaming_optimiser and step.memory.optimiser_state == 0
    assert sum(step.split.values()) == pytest.approx(step.seconds)

    kept = training.plan(
        "bert-large", batch=1536, sequence=512, micro_batch=2, pipeline=4, streaming_optimiser=False
    )
    assert not kept.fits and str(kept).startswith("This layout does not fit")
    assert kept.seconds < step.seconds - 0.9 * step.split["streaming memory"]


def test_it_says_which_figures_of_a_device_were_not_given():
    def step(**parameters):
        system = topology.torus([2, 2]).with_parameters(**parameters)
        return training.plan("gpt2", system, batch=4, sequence=128)

    bare = step()
    note = bare.simulation.assumptions[0]
    assert "of a mk2 IPU: memory (897 MiB), memory_rate (46.81 TB/s), half_flops (250 TFLOP/s)." in note
    assert not bare.fits and note in str(bare).splitlines()[:3]
    assert "IPU: half_flops (" in step(memory="80GiB", memory_rate="2TB/s").simulation.assumptions[0]
    assert "IPU" not in str(step(memory="80GiB", memory_rate="2TB/s", half_flops=312e12))


def test_it_says_that_a_pod_has_no_bfloat16():
    for system, is_said in (("pod4", True), ("dgx-a100", False)):
        step = training.plan("bert-base", system, batch=8, sequence=128, dtype="bf16")
        assert ("An IPU has no bfloat16" in str(step)) == is_said


def test_what_ifs_reach_the_step():
    def seconds(system=TWO_NODES, **what_ifs):
        return training.plan(
            "gpt2", system, batch=16, sequence=1024, tensor=4, pipeline=2, **what_ifs
        ).seconds

    usual = seconds()
    assert seconds(compute_scale=0.5) < 0.7 * usual
    assert seconds(method="tree") > usual
    assert seconds(TWO_NODES.with_slow_link(12, "switch 1", 0.01)) > 1.5 * usual
    assert seconds(TWO_NODES.with_late(0, "1 ms")) > usual + 0.024 * 4


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"tensor": 3}, r"tensor 3 does not divide .* 12 heads.*; values that do: 1, 2, 4$"),
        ({"tensor": 4, "sequence": 6, "sequence_parallel": True}, r"sequence of 6; values that do: 1, 2$"),
        ({"pipeline": 16}, r"at most 12 stages; values that do: 1, 2, 4, 8$"),
        ({"micro_batch": 3}, r"the 4 samples .*; values that do: 1, 2, 4$"),
        ({"batch": 40}, r"batches that do: 32, 48, 64, or any multiple of 16$"),
        ({"expert": 2}, r"1 expert .*; values that do: 1$"),
        ({"pipeline": 2, "interleave": 4}, r"12 layers on 2 stages; values that do: 1, 2, 3, 6$"),
        ({"pipeline": 4, "interleave": 3, "micro_batch": 8}, r"do not divide its micro-batches"),
        ({"tensor": 5, "search": True}, r"values that do: 1, 2, 4$"),
        ({"zero": 4}, "stages are 0"),
        ({"recompute": "ful"}, "did you mean 'full'"),
        ({"sequence": None}, "give the sequence length"),
        ({"dtype": "int32"}, "not int32"),
        ({"dtype": "fp8"}, "trained in float16, bfloat16, float32, not 'fp8'"),
        ({"streaming_optimiser": True}, "only IPUs"),
    ],
)
def test_a_choice_that_cannot_be_is_one_line_with_those_that_can(choices, message):
    with pytest.raises(InputError, match=message) as raised:
        training.plan("gpt2", TWO_NODES, **{"batch": 64, "sequence": 128, **choices})
    assert "\n" not in str(raised.value)


def test_a_replica_on_a_pod_has_a_power_of_two_of_ipus():
    with pytest.raises(InputError, match=r"values that do: 1, 2, 4$"):
        training.plan("bert-base", topology.pod(ipus_per_rack=12), batch=48, sequence=128, pipeline=3)
