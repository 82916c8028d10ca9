"""UMBP's enums, with its values."""

import enum


class UMBPTierType(enum.IntEnum):
    Unknown = 0
    HBM = 1
    DRAM = 2
    SSD = 3


class UMBPRole(enum.IntEnum):
    Standalone = 0
    SharedSSDLeader = 1
    SharedSSDFollower = 2


class UMBPDeploymentMode(enum.IntEnum):
    Local = 0
    StandaloneProcess = 1
    Distributed = 2


class UMBPIoBackend(enum.IntEnum):
    Posix = 0
    IoUring = 1


class UMBPDurabilityMode(enum.IntEnum):
    Strict = 0
    Relaxed = 1


class UMBPSsdLayoutMode(enum.IntEnum):
    SegmentedLog = 1


class CacheRemoteAdmission(enum.IntEnum):
    SIZE = 0
    NEVER = 1
    ALWAYS = 2


class UMBPHostBufferBacking(enum.IntEnum):
    Anonymous = 0
    AnonymousHugetlb = 1
    AnonymousShm = 2
    AnonymousShmHugetlb = 3


class UMBPMedium(enum.IntEnum):
    DRAM = 0
    HBM = 1
    SSD = 2


class MemoryLocationType(enum.IntEnum):
    Unknown = 0
    CPU = 1
    GPU = 2
