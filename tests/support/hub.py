"""A stand-in for huggingface_hub, which lays out its cache as the real one does."""

import hashlib
import os
from pathlib import Path

import onnx

COMMIT = "c0" * 20


class RepositoryNotFoundError(OSError):
    pass


class EntryNotFoundError(Exception):
    pass


class LocalEntryNotFoundError(EntryNotFoundError):
    pass


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Hub:
    """It has the one repository "owner/repo"."""

    def __init__(self, cache, files, shares_blobs=False):
        self.cache, self.files, self.shares_blobs = Path(cache), files, shares_blobs
        self.folder = self.cache / "models--owner--repo"
        self.is_online, self.downloads, self.repo_types = True, [], set()

    def try_to_load_from_cache(self, repo_id, filename, *, revision=None, repo_type=None):
        path = self.folder / "snapshots" / COMMIT / filename
        return str(path) if repo_id == "owner/repo" and path.exists() else None

    def list_repo_files(self, repo_id, *, revision=None, repo_type=None):
        if not self.is_online:
            raise ConnectionError
        return list(self.files)

    def hf_hub_download(self, repo_id, filename, *, revision=None, repo_type=None):
        if path := self.try_to_load_from_cache(repo_id, filename):
            return path
        self.downloads.append((filename, revision))
        self.repo_types.add(repo_type)
        if not self.is_online:
            raise LocalEntryNotFoundError
        if repo_id != "owner/repo":
            raise RepositoryNotFoundError("401 Client Error.\n\nMany more lines")
        if filename not in self.files:
            raise EntryNotFoundError
        name = hashlib.sha256(self.files[filename]).hexdigest()
        blob = self.folder / "blobs" / name
        stored = self.cache / "blobs" / name[:2] / name if self.shares_blobs else blob
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_bytes(self.files[filename])
        if self.shares_blobs:
            _link(blob, stored)
        _link(self.folder / "snapshots" / COMMIT / filename, blob)
        return self.try_to_load_from_cache(repo_id, filename)


def split_weights(model, location):
    """An ONNX model that keeps its weights at `location`, and those weights."""
    proto, weights = onnx.load_from_string(model), b""
    for tensor in proto.graph.initializer:
        data = tensor.raw_data
        onnx.external_data_helper.set_external_data(tensor, "x", len(weights), len(data))
        tensor.external_data[0].value = location
        tensor.ClearField("raw_data")
        weights += data
    return proto.SerializeToString(), weights
