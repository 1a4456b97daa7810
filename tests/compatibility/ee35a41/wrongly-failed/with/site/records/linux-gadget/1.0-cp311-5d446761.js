addRecord({
 "schema": 1,
 "platform": "linux-gadget",
 "release": "1.0",
 "python": "3.11",
 "build": "5d446761",
 "status": "passed",
 "evidence": "hardware",
 "conformance": null,
 "added": "2026-12-31T04:03:59.016172Z",
 "pins": [
  "gadget==1.0+jb.2.p4b56ffb9",
  "engine==1.0"
 ],
 "files": [
  {
   "name": "gadget",
   "version": "1.0+jb.2.p4b56ffb9",
   "file": "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl",
   "sha256": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
   "route": "repack",
   "patches": [
    "answer"
   ],
   "third_party": null,
   "size": 2901,
   "requires_python": null,
   "uploaded": "2026-12-31T04:03:59Z",
   "url": "files/1.0/gadget-1.0%2Bjb.2.p4b56ffb9-py3-none-any.whl",
   "stored_as": "1.0/gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl",
   "metadata_sha256": "29345fb9a00f60618da084f8ee53bc8d444768ec524c60ed53ba44c7321bba6e"
  },
  {
   "name": "engine",
   "version": "1.0",
   "file": "engine-1.0-py3-none-any.whl",
   "sha256": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f",
   "route": "pin",
   "patches": [],
   "third_party": null,
   "size": 911,
   "requires_python": null,
   "uploaded": "2026-12-31T04:03:59Z",
   "url": "files/1.0/engine-1.0-py3-none-any.whl",
   "stored_as": "1.0/engine-1.0-py3-none-any.whl",
   "metadata_sha256": "0a2ee7cff27051ff79b9314304950c6cd6aa635f91308334040d771d5f8608f3"
  }
 ],
 "yanked": "These wheels failed a later check: with:misfit",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "status": "passed",
   "evidence": "hardware",
   "detail": "",
   "remedy": null,
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:03:47.868536Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "random",
   "kind": "probe",
   "status": "passed",
   "evidence": "hardware",
   "detail": "",
   "remedy": null,
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:03:47.868536Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "tridiagonal",
   "kind": "probe",
   "status": "passed",
   "evidence": "hardware",
   "detail": "",
   "remedy": null,
   "probe": "own",
   "host": "linux-x86_64",
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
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
   "time": "2026-12-31T04:03:47.868536Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "with:addon",
   "kind": "user",
   "status": "passed",
   "evidence": "hardware",
   "detail": "With addon 1.0: imported addon.",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:03:47.868536Z",
   "wheels": {
    "gadget-1.0+jb.2.p4b56ffb9-py3-none-any.whl": "3ea233bdca7d2f36a65afb880b1522cd0aed4878f1fc9b9de974f57034ee09c2",
    "engine-1.0-py3-none-any.whl": "0477c5beda730e5a3b319d890316f5f51aae86610e0a3bec8f7610586499c73f"
   },
   "conformance": null
  },
  {
   "name": "check:model",
   "kind": "user",
   "status": "passed",
   "evidence": "hardware",
   "detail": "With addon 1.0: it exited with 0.",
   "remedy": null,
   "probe": null,
   "host": "linux-x86_64",
   "time": "2026-12-31T04:03:47.868536Z",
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
