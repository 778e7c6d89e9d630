"""Stand-ins for the TensorRT objects that need a GPU, shaped by the real bindings.

A stand-in has only its real class's attributes, takes only what their signatures take, and
returns a stand-in for the type that they name. Enums and base classes are the real ones.
"""

import re
from collections.abc import Sequence

_SIGNATURE = re.compile(r"^(?:\d+\. )?\w*\((.*)\) -> (\S+)$", re.MULTILINE)
_PYTHON_TYPES = {
    "int": int,
    "SupportsInt": int,
    "float": float,
    "bool": bool,
    "str": str,
    "buffer": bytes,
    "Buffer": bytes,
    "Dims": Sequence,
}
# Where a signature was written before its class was bound, it has the C++ name.
_BOUND_AS = {"IEngineInspector": "EngineInspector", "IParserError": "ParserError"}


class Bindings:
    """Puts stand-ins into `trt`. `answers` holds functions that give "Class.name" its result."""

    def __init__(self, trt):
        self.trt = trt
        self.answers = {}
        self.journal = []
        self._classes = dict(vars(trt))
        for name in ("Builder", "OnnxParser", "Runtime"):
            setattr(trt, name, lambda *arguments, name=name: self._construct(name, arguments))

    def make(self, name, /, **values):
        return _StandIn(self, self._classes[name], values)

    def call(self, owner, name, function, arguments):
        label = f"{owner.real.__name__}.{name}"
        for parameters, result in _SIGNATURE.findall(function.__doc__):
            if self._fits(parameters, arguments):
                self.journal.append((label, owner, *arguments))
                if label in self.answers:
                    return self.answers[label](*arguments)
                result = self._bare(result)
                plain = {"None": None, "bool": True, "int": 0, "IHostMemory": label.encode()}
                return plain[result] if result in plain else self.make(result)
        raise TypeError(f"{label} does not take {arguments}:\n{function.__doc__}")

    def _construct(self, name, arguments):
        made = self.make(name)
        self.call(made, "__init__", made.real.__init__, arguments)
        return made

    def _fits(self, parameters, arguments):
        declared = re.findall(r"\w+: ([\w.:]+)( =)?", re.sub("<.*?>", "", parameters))[1:]
        required = sum(not default for _, default in declared)
        return required <= len(arguments) <= len(declared) and all(
            self._is_a(value, self._bare(kind))
            for value, (kind, _) in zip(arguments, declared, strict=False)
        )

    def _is_a(self, value, kind):
        actual = value.real if isinstance(value, _StandIn) else type(value)
        return issubclass(actual, _PYTHON_TYPES.get(kind) or self._classes.get(kind, ()))

    @staticmethod
    def _bare(kind):
        name = re.split(r"[.:]", kind)[-1]
        return _BOUND_AS.get(name, name)


class _StandIn:
    def __init__(self, bindings, real, values):
        vars(self).update(bindings=bindings, real=real, values=values)

    def __getattr__(self, name):
        member = getattr(self.real, name)
        if name in self.values:
            return self.values[name]
        if isinstance(member, property):
            return self.bindings.call(self, name, member.fget, ())
        return lambda *arguments: self.bindings.call(self, name, member, arguments)

    def __setattr__(self, name, value):
        setter = getattr(self.real, name).fset
        if setter is None:
            raise AttributeError(f"{self.real.__name__}.{name} is read-only")
        self.bindings.call(self, name, setter, (value,))
