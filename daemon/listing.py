"""The pool as `/modes` and `msgode modes list --json` give it."""

import msgspec

from msgode.model.forgetting import Performance
from msgode.model.pool import Pool


def describe_modes(pool: Pool, performance: Performance) -> bytes:
    return msgspec.json.encode(
        [
            {
                "id": mode.id,
                "name": mode.name,
                "version": mode.version,
                "size_bytes": mode.parameters.size_bytes,
                "errors": mode.errors | {"probes": performance.errors[mode.id]},
                "forgetting": performance.forgetting[mode.id],
                "features": mode.parameters.backbone.features,
                "nodes": mode.parameters.data.nodes,
                "step": mode.parameters.data.step,
                "frames": mode.frames,
                "device": mode.device,
                "absorbed": mode.absorbed,
            }
            for mode in sorted(pool, key=lambda mode: mode.id)
        ]
    )
