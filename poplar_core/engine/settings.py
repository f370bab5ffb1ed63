"""The engine's options: those fixed when compiling, and those that each run may set."""

from collections.abc import Mapping
from typing import Any

from gclsim_core.files import user_path
from poplar_core.errors import InvalidOption
from poplar_core.logs import logger
from poplar_core.options import (
    Option,
    OptionFlags,
    Options,
    boolean,
    choice,
    decimal,
    given_options,
    integer,
    parse_options,
    text,
    without_effect,
)

__all__ = ["RuntimeOptions", "compile_options", "runtime_options", "writes_reports"]

RuntimeOptions = OptionFlags

# Built into the executable, so that another value later would change what it does.
_BEHAVIOUR = {
    "debug.floatPointOpException": Option(boolean, False),
    "debug.instrument": Option(boolean, False),
    "debug.instrumentCompute": Option(boolean, False),
    "debug.nanOverflowMode": Option(boolean, True),
    "prng.enableStochasticRounding": Option(boolean, False),
    "prng.seed": Option(integer(0, 2**64 - 1), 0),
}
_COMPILATION = {
    "autoReport.all": Option(boolean, False),
    "autoReport.outputExecutionProfile": Option(boolean, False),
    "autoReport.outputGraphProfile": Option(boolean, False),
    "debug.allowOutOfMemory": Option(boolean, False),
    "debug.retainDebugInformation": Option(boolean, False),
    # The rest tune Graphcore's compiler and its profiler, or ask for files that only its tools read.
    "opt.maxCompilationThreads": Option(integer(0), 0),
    **without_effect(
        boolean,
        """autoReport.outputArchive autoReport.outputDebugInfo autoReport.outputLoweredVars
        autoReport.outputSerializedGraph autoReport.streamAtEachRun
        debug.cpuMultiThreadExecution debug.instrumentControlFlow debug.instrumentExternalExchange
        debug.lowerProgDump debug.outputAllSymbols debug.runtimeVerify debug.trace debug.verify
        exchange.enablePrefetch opt.enableInlining opt.enableMultiAccessCopies opt.enableSwSyncs
        opt.limitVertexStateToLower256K opt.useAutoloader
        profiler.blocks.implicitFlush profiler.includeCycleEstimates profiler.includeFlopEstimates
        profiler.perExecutionStreamCopyCycles profiler.useUnstableFormat
        target.extendedMemory target.gatewayWriteCombining target.syncReplicasIndependently""",
    ),
    **without_effect(
        integer(0),
        """autoReport.executionProfileProgramRunCount debug.branchRecordTile debug.profilingTile
        opt.maxComputeSetsPerLoweredCopy profiler.replicaToProfile target.maxStreamCallbackThreadsPerNumaNode
        target.supervisorStackSizeInBytes target.textSectionSizeInBytes target.workerStackSizeInBytes""",
    ),
    **without_effect(
        text,
        """debug.dumpDirectory debug.executionProfile debug.loweredVarDumpFile debug.traceFile
        exchange.multicastPolicy profiler.blocks.filter profiler.programs.filter target.saveArchive
        target.saveOutputVertexGraph""",
    ),
    "debug.computeInstrumentationLevel": Option(choice("vertex", "tile", "ipu", "device")),
    "exchange.streamBufferOverlap": Option(choice("any", "hostRearrangeOnly", "none")),
    "opt.internalExchangeOptimisationTarget": Option(choice("balanced", "cycles", "memory")),
    "profiler.format": Option(choice("v1", "v3", "experimental")),
    "target.deterministicWorkers": Option(choice("true", "false", "portable")),
}
_RUNTIME = {
    "autoReport.directory": Option(user_path, user_path(".")),
    "remoteBuffer.allocateOnHost": Option(boolean, True),
    # These tune how a real host waits for its IPUs. They are checked, and have no effect.
    "streamCallbacks.maxLookahead": Option(lambda value: 0 if value == "unlimited" else integer(0)(value)),
    "streamCallbacks.multiThreadMode": Option(choice("singleThread", "collaborative", "dedicated")),
    "streamCallbacks.numaAware": Option(boolean),
    "streamCallbacks.numWorkerThreads": Option(lambda value: 0 if value == "auto" else integer(0)(value)),
    "target.exceptionPollPeriodUs": Option(integer(0)),
    "target.hostSyncTimeout": Option(decimal(0)),
    "target.syncMethod": Option(choice("polling", "hybrid", "default")),
    "target.syncPollPeriodUs": Option(integer(0)),
}
_ALL = _BEHAVIOUR | _COMPILATION | _RUNTIME


def compile_options(options: Options) -> dict[str, Any]:
    return parse_options(_ALL, options, owner="engine", environment="POPLAR_ENGINE_OPTIONS")


def writes_reports(settings: Mapping[str, Any]) -> bool:
    """Whether each run writes its profile and its trace."""
    reports = ("all", "outputExecutionProfile", "outputGraphProfile")
    return any(settings[f"autoReport.{report}"] for report in reports)


def runtime_options(current: Mapping[str, Any], options: Options, environment: str) -> dict[str, Any]:
    """`current` with these options, and then the environment's, laid over it."""
    result = dict(current)
    for name, value in given_options(_ALL, options, owner="engine", environment=environment).items():
        if name in _RUNTIME:
            result[name] = value
        elif value != current[name]:
            was, now = ("unset" if one is None else str(one).lower() for one in (current[name], value))
            fact = f"{name} was {was} when the graph was compiled, and cannot become {now} now"
            if name in _BEHAVIOUR:
                raise InvalidOption(f"{fact}; compile the graph again with it")
            logger("poplar_core", "POPLAR").warning("%s; it is ignored", fact)
    return result
