"""Makes SGLang importable with no GPU libraries. Import it before anything of SGLang's.

Kernel and image libraries, which no cache code calls here, become the placeholder that SGLang
itself uses for Triton on a Mac. Host pools are not pinned. Nothing else is replaced.
"""

import importlib.machinery
import os
import sys

# SGLang compiles its page hash on first use, with the ninja that is in .venv.
os.environ["SGLANG_CACHE_DIR"] = f"{sys.prefix}/cache"
os.environ["TORCH_EXTENSIONS_DIR"] = f"{sys.prefix}/cache/extensions"
os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import ninja
import torch._dynamo  # noqa: F401  # These two must find that the libraries are absent.
import transformers.utils
from sglang import _platform_stubs

os.environ["PATH"] += os.pathsep + ninja.BIN_DIR
assert not transformers.utils.is_torchvision_available()


class Placeholders:
    def find_spec(self, name, path=None, target=None):
        absent = name.partition(".")[0] in ("triton", "torchvision", "sgl_kernel", "tvm_ffi")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if absent else None

    def create_module(self, spec):
        return _platform_stubs._MockModule(spec.name)

    def exec_module(self, module):
        module.__version__, module.Config = "3.0.0", _platform_stubs._Config


sys.meta_path.append(Placeholders())

from sglang.srt.mem_cache.pool_host import base, common  # noqa: E402

common._cuda_host_register = lambda *arguments: None
base.HostKVCache.pin_memory = property(lambda pool: False, lambda pool, value: None)
