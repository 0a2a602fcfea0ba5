"""How lit runs a test in a build that has no CPU runner."""

import re

import lit.formats
import lit.Test

# What lit's shell, `not`, sh, Python and flash-opt say when they are asked for the runner.
MISSING = re.compile(
    r"flash-run'?: (command )?not found|unable to find `flash-run'|No such file.*flash-run'"
    r"|this build of Flash has no CPU runner",
    re.IGNORECASE,
)


class WithoutRunner(lit.formats.ShTest):
    """Most tests of a pass check its text, and then run it. Here they end where they would run it.

    A failure before that point is still a failure.
    """

    def execute(self, test, lit_config):
        result = super().execute(test, lit_config)
        is_cut_short = result.code is lit.Test.FAIL and MISSING.search(result.output)
        # A test that is written for this build expects those words.
        if is_cut_short and "runner" not in test.unsupported:
            return lit.Test.Result(lit.Test.UNSUPPORTED, "The rest needs the CPU runner.")
        return result
