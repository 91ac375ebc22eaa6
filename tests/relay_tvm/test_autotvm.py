"""AutoTVM builds, serves and measures in three more processes, which all need tvm.micro."""

import json

from tests.support.relay import run_with_relay_tvm

SCRIPT = """
    from tvm import autotvm, rpc
    from tvm.rpc.tracker import Tracker

    x, w = relay.var("x", shape=(1, 4, 8, 8)), relay.var("w", shape=(4, 4, 3, 3))
    convolution = relay.Function([x, w], relay.nn.conv2d(x, w, channels=4, kernel_size=(3, 3)))
    (task,) = autotvm.task.extract_from_program(convolution, {}, tvm.target.target.micro("host"))

    # LocalRunner starts the same two, but on every interface.
    tracker = Tracker("127.0.0.1", 19000, 20000, silent=True)
    address = ("127.0.0.1", tracker.port)
    server = rpc.Server("127.0.0.1", 19000, 20000, key="rig", tracker_addr=address, silent=True)
    builder = autotvm.LocalBuilder(
        timeout=300,
        n_parallel=1,
        build_kwargs={"build_option": {"tir.disable_vectorize": True}},
        build_func=tvm.micro.autotvm_build_func,
        runtime=relay.backend.Runtime("crt", {"system-lib": True}),
    )
    loader = tvm.micro.AutoTvmModuleLoader(tvm.micro.get_microtvm_template_projects("crt"), {})
    runner = autotvm.RPCRunner(
        "rig", *address, timeout=300, n_parallel=1, number=2, repeat=1, module_loader=loader
    )

    def show(tuner, inputs, results):
        for trial, result in zip(inputs, results):
            facts = [trial.config.index, result.error_no, result.costs]
            print("trial", json.dumps(facts, default=str))

    try:
        autotvm.tuner.GridSearchTuner(task).tune(
            n_trial=2, measure_option=autotvm.measure_option(builder, runner), callbacks=[show]
        )
    finally:
        server.terminate()
        tracker.terminate()
"""


def test_autotvm_measures_candidates_on_our_host_template(tmp_path):
    lines = run_with_relay_tvm(SCRIPT, tmp_path).splitlines()
    trials = [json.loads(line[6:]) for line in lines if line.startswith("trial ")]
    assert [trial[:2] for trial in trials] == [[0, 0], [1, 0]], trials
    assert all(0 < costs[0] < 60 for _, _, costs in trials)
