"""The work and the time that are recorded, against hand calculations."""

import numpy as np
import pytest

import gcl
import topology
from gclsim import workloads
from gclsim.torch import optimizer_steps

LAYERS, WIDTH, ROWS = 8, 1024, 4096
LAYER_BYTES = 4 * WIDTH**2
POD = topology.system("pod4")
OVERLAPPING = POD.with_parameters(overlap=True)
PRODUCT = 2 * ROWS * WIDTH**2 / POD.device.float_flops
"""The seconds of one matrix product. A layer has one going forward, and two going back."""


def last_step(run, system):
    return optimizer_steps(workloads.simulate(run.workload, system))[-1].seconds


def alone(collective, nbytes, **how):
    return gcl.predict(collective, nbytes, POD, **how).seconds


def test_a_stack_of_products_has_the_operations_of_the_formula(launch):
    for dry in (False, True):
        run, _ = launch("stack.py", "ddp", 3, 64, 48, 25, dry=dry)
        steps, layers, products = 3, 3, 3
        assert run.operations() == steps * layers * products * 2 * 48 * 64**2


def test_attention_is_counted_and_so_is_inference(launch, script):
    source = """
        with torch.inference_mode():
            x = torch.nn.Linear(32, 32)(torch.randn(2, 4, 128, 32))
            torch.nn.functional.scaled_dot_product_attention(x, x, x)
    """
    run, _ = launch(script(source), ranks=1)
    assert run.operations() == 2 * (2 * 4 * 128) * 32 * 32 + 2 * 2 * (2 * 4) * 128 * 128 * 32


@pytest.mark.parametrize("layers_a_bucket", [8, 2, 1])
def test_buckets_and_overlap_move_the_step_as_by_hand(launch, layers_a_bucket):
    run, _ = launch("stack.py", "ddp", LAYERS, WIDTH, ROWS, 4 * layers_a_bucket, dry=True)
    buckets, each = LAYERS // layers_a_bucket, alone("all_reduce", layers_a_bucket * LAYER_BYTES)
    assert last_step(run, POD) == pytest.approx(3 * LAYERS * PRODUCT + buckets * each, rel=0.01)
    # Each all-reduce starts when its gradients are ready and the one before it has ended.
    end = 0
    for bucket in range(1, buckets + 1):
        end = max(end, (LAYERS + 2 * bucket * layers_a_bucket) * PRODUCT) + each
    assert last_step(run, OVERLAPPING) == pytest.approx(end, rel=0.01)


def test_a_compressing_hook_still_overlaps(launch):
    run, _ = launch("stack.py", "ddp", LAYERS, WIDTH, ROWS, 4, "fp16_compress_hook", dry=True)
    last_bucket = alone("all_reduce", LAYER_BYTES // 2, dtype="half")
    assert last_step(run, OVERLAPPING) == pytest.approx(3 * LAYERS * PRODUCT + last_bucket, rel=0.01)


def test_fsdp_prefetches_going_forward_and_going_back(launch):
    run, _ = launch("stack.py", "fsdp", LAYERS, WIDTH, ROWS, dry=True)
    gather, scatter = alone("all_gather", LAYER_BYTES), alone("reduce_scatter", LAYER_BYTES, op="mean")
    assert gather < PRODUCT
    compute = 3 * LAYERS * PRODUCT
    assert last_step(run, POD) == pytest.approx(compute + LAYERS * (2 * gather + scatter), rel=0.01)
    # Only the first gather and the last scatter have nothing to hide behind.
    assert last_step(run, OVERLAPPING) == pytest.approx(compute + gather + scatter, rel=0.01)


def test_overlap_follows_from_where_the_result_is_waited_for(launch, script):
    source = """
        x, a = torch.empty(2**20), torch.empty(2048, 2048)
        work = dist.all_reduce(x, async_op=True)
        a @ a
        work.wait()
        dist.all_reduce(x, async_op=True).wait()
        a @ a
    """
    run, _ = launch(script(source), dry=True)
    product, each = 2 * 2048**3 / POD.device.float_flops, alone("all_reduce", "4MiB")
    expected = max(product, each) + each + product
    assert workloads.simulate(run.workload, OVERLAPPING).seconds == pytest.approx(expected)


def test_an_ordinary_training_loop_takes_the_same_time_dry(launch):
    real, dry = (launch("classifier.py", dry=dry)[0] for dry in (False, True))
    assert dry.collectives() == real.collectives()
    assert dry.operations() == real.operations()
    assert last_step(dry, POD) == pytest.approx(last_step(real, POD), rel=0.01)


def test_the_steps_add_up_to_the_whole_run(launch):
    run, _ = launch("training.py", "pipeline", dry=True, steps=3)
    whole = workloads.simulate(run.workload, OVERLAPPING)
    steps = optimizer_steps(whole)
    assert len(steps) == 3
    totals = [whole.seconds, whole.compute.mean(), whole.exposed_communication.mean(), whole.idle.mean()]
    np.testing.assert_allclose(np.sum(steps, axis=0), totals, rtol=1e-6)


def test_printing_the_loss_on_one_rank_leaves_no_rank_idle(launch, script):
    source = """
        loss = torch.randn(4096).sum()
        if rank == 0:
            print(loss.item())
        dist.all_reduce(loss)
    """
    assert not workloads.simulate(launch(script(source))[0].workload, POD).idle.any()
