"""numba's compiler, less the work that our kernels do not need. That takes a third off a first run."""

from __future__ import annotations

import functools
from typing import Any

from numba.core import compiler

# For closures, array expressions and `with`, which kernels do not have; and for releasing counted references.
_UNNEEDED = ("inline_closure_likes", "nopython_rewrites", "with_lifting", "ir_legalization")


class KernelCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(step, text) for step, text in manager.passes if step._name not in _UNNEEDED]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library._optimize_functions = functools.partial(_set_layout, library)  # the module's passes repeat these
        self.prepare(library)
        return super().compile_extra(function)

    def prepare(self, library: Any) -> None:
        library.enable_object_caching()


class HelperCompiler(KernelCompiler):
    """A helper runs only inside kernels, which optimise it and make its machine code. So it gets neither itself."""

    def prepare(self, library: Any) -> None:
        library._optimize_final_module = functools.partial(_keep_for_linking, library)


def _set_layout(library: Any, module: Any) -> None:
    module.data_layout = library.codegen._data_layout


def _keep_for_linking(library: Any) -> None:
    library._shared_module = library._final_module.clone()
    for module, linkage in ((library._shared_module, "linkonce_odr"), (library._final_module, "available_externally")):
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = linkage
