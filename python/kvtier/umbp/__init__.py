"""The Python API of AMD's UMBP, over kvtier. See docs/migrating.md."""

from kvtier.umbp._client import UMBPClient
from kvtier.umbp._config import (
    UMBPConfig,
    UMBPCopyPipelineConfig,
    UMBPDistributedConfig,
    UMBPDramConfig,
    UMBPDurabilityConfig,
    UMBPEvictionConfig,
    UMBPHbmConfig,
    UMBPIoConfig,
    UMBPIoEngineConfig,
    UMBPMasterClientConfig,
    UMBPSsdConfig,
    UMBPStandaloneProcessConfig,
)
from kvtier.umbp._enums import (
    CacheRemoteAdmission,
    MemoryLocationType,
    UMBPDeploymentMode,
    UMBPDurabilityMode,
    UMBPHostBufferBacking,
    UMBPIoBackend,
    UMBPMedium,
    UMBPRole,
    UMBPSsdLayoutMode,
    UMBPTierType,
)
from kvtier.umbp._external import (
    UMBPExternalKvHitCountEntry,
    UMBPExternalKvMatch,
    UMBPExternalKvNodeMatch,
    UMBPMasterClient,
)
from kvtier.umbp._memory import UMBPHostBufferHandle, UMBPHostMemAllocator

__all__ = [
    "CacheRemoteAdmission",
    "MemoryLocationType",
    "UMBPClient",
    "UMBPConfig",
    "UMBPCopyPipelineConfig",
    "UMBPDeploymentMode",
    "UMBPDistributedConfig",
    "UMBPDramConfig",
    "UMBPDurabilityConfig",
    "UMBPDurabilityMode",
    "UMBPEvictionConfig",
    "UMBPExternalKvHitCountEntry",
    "UMBPExternalKvMatch",
    "UMBPExternalKvNodeMatch",
    "UMBPHbmConfig",
    "UMBPHostBufferBacking",
    "UMBPHostBufferHandle",
    "UMBPHostMemAllocator",
    "UMBPIoBackend",
    "UMBPIoConfig",
    "UMBPIoEngineConfig",
    "UMBPMasterClient",
    "UMBPMasterClientConfig",
    "UMBPMedium",
    "UMBPRole",
    "UMBPSsdConfig",
    "UMBPSsdLayoutMode",
    "UMBPStandaloneProcessConfig",
    "UMBPTierType",
]
