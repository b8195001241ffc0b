"""Installs conda-forge's oneDNN into the folder that is named. Debian's is too old, and PyPI's needs all of SYCL."""

import asyncio
import os
import sys

import rattler


async def install(folder):
    packages = await rattler.solve(["conda-forge"], ["onednn=3.13"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
    os._exit(0)  # Otherwise rattler's threads outlive the interpreter, and may crash the process as it ends.
