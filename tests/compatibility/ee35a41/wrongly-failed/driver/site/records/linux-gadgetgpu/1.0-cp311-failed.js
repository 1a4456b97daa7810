addRecord({
 "schema": 1,
 "platform": "linux-gadgetgpu",
 "release": "1.0",
 "python": "3.11",
 "build": "failed",
 "status": "failed",
 "evidence": "hardware",
 "conformance": null,
 "added": "2026-12-31T04:04:40.868953Z",
 "pins": [],
 "files": [],
 "yanked": null,
 "pruned": null,
 "checks": [
  {
   "name": "audit-record",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "Every file matches RECORD",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-metadata",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "File names, METADATA and WHEEL agree",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-layout",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "Every file is installed in a valid place",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-tags",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "The binaries match the wheel's tags",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-loading",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "The binaries are not damaged",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-libraries",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "Each needed library is bundled, declared or part of the system",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-members",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "No required file is missing; gadget: jaxbuild has no list of the files that it must contain; engine: jaxbuild has no list of the files that it must contain",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "audit-set",
   "kind": "audit",
   "status": "passed",
   "evidence": "inspected",
   "detail": "The wheels are compatible with each other",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "install",
   "kind": "install",
   "status": "passed",
   "evidence": "inspected",
   "detail": "with cog 1.0",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null,
   "packages": {
    "cog": "1.0"
   }
  },
  {
   "name": "solve",
   "kind": "probe",
   "status": "failed",
   "evidence": "hardware",
   "detail": "the cuda backend does not start: RuntimeError: Unable to initialize backend 'cuda': CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
   "remedy": "The NVIDIA driver in the kernel and the libcuda that was loaded are of different versions. Restart the machine if the driver was updated. In a container, remove the image's own libcuda, so that the host's is used.",
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "random",
   "kind": "probe",
   "status": "failed",
   "evidence": "hardware",
   "detail": "jax does not start on cuda: see solve.",
   "remedy": null,
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "tridiagonal",
   "kind": "probe",
   "status": "failed",
   "evidence": "hardware",
   "detail": "jax does not start on cuda: see solve.",
   "remedy": null,
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "patched-modules",
   "kind": "import",
   "status": "passed",
   "evidence": "hardware",
   "detail": "imported gadget",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "patch:answer",
   "kind": "patch",
   "status": "passed",
   "evidence": "hardware",
   "detail": "The bug is not present.",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:04:40.365419Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  }
 ],
 "notes": [],
 "skipped_patches": [],
 "known_issues": []
}
);
