"""numba's compiler, less the work that a helper does not need."""

from __future__ import annotations

import functools
from typing import Any

from numba.core import compiler


class HelperCompiler(compiler.Compiler):
    """A helper runs only inside kernels, which optimise it and make its machine code again. So it gets neither."""

    def compile_extra(self, function: Any) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library._optimize_final_module = functools.partial(_keep_for_linking, library)
        return super().compile_extra(function)


def _keep_for_linking(library: Any) -> None:
    library._shared_module = library._final_module.clone()
    for module, linkage in ((library._shared_module, "linkonce_odr"), (library._final_module, "available_externally")):
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = linkage
