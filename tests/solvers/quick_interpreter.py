"""Importing this makes Triton's interpreter several times as fast.

It patches the whole language again at every nested call, where once a launch and module will do.
"""

from triton.runtime import interpreter

if hasattr(interpreter, "_patch_lang"):
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
