"""The entry point of the command line. It imports a command's module only when that command runs."""

import sys
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from ctxexp.cli.startup import discard_unwritable_output, escape_unencodable_output, reduce_garbage_collection
from ctxexp.errors import format_user_error, make_unknown_choice_error
from ctxexp.utils.progress import enable_console_logging, escape_control_characters

HELP = """\
ctxexp: images -> features -> projection -> ranked lists -> re-ranking -> measures

Try it (no download):
  ctxexp

Your own data:
  ctxexp dataset=folder dataset.path=photos
  ctxexp dataset=embeddings dataset.path=x.npy dataset.labels=y.npy
  ctxexp dataset=embeddings dataset.path=gallery.npy dataset.queries=q.npy
  ctxexp dataset=distances dataset.path=d.txt rerank=lhrr export=[udlf,trec]
  ctxexp compare dataset=embeddings dataset.path=x.npy    every method that applies

Search your own photos:
  ctxexp index build dataset=folder dataset.path=photos out=photos.index
  ctxexp index search photos.index query.jpg      also update, add, remove, info

The papers:
  ctxexp dataset=flowers feature=dinov2 rerank=rfe        UMAP, then RFE with K=80
  ctxexp dataset=mpeg7 feature=idsc rerank=contextrr

Sweeps, fusion and chains:
  ctxexp -m dataset=flowers rerank=cprr,lhrr,rfe 'rerank.k=range(20,141,20)'
  ctxexp -m dataset=dogs seed=0,1,2 hydra/launcher=joblib
  ctxexp dataset=flowers feature=dinov2 'fuse=[resnet152,swintf]'
  ctxexp dataset=flowers rerank=aqe then=cprr then.k=40

Other commands:
  ctxexp report RUN_DIR       an HTML page of the results, and figures
  ctxexp tables RUNS_DIR      the papers' tables as Markdown, CSV and LaTeX
  ctxexp extract ... shards=8 extract features only, in 8 jobs
  ctxexp udlf config.ini      run a UDLF config without the binary
  ctxexp cache [clear]        list or clear the cache

Choices:
  dataset=     digits flowers corel5k dogs mpeg7 soccer brodatz
               folder embeddings distances rankings
  feature=     dinov2 resnet152 swintf resnet50 swint timm hub pixels
               gch acc bic lbp ccom las ss bas idsc
  projection=  umap pca none
  rerank=      auto none cprr lhrr rfe contextrr rdpac bfstree rlsim rlrecom
               recknngraph rkgraph corgraph kreciprocal gnn aqe diffusion ecn
               superglobal cas egt borda rrf
  protocol=    udlf metric reid revisited

Common keys:
  rerank.k=40  ranking.depth=1000  ranking.metric=cosine  feature.model=NAME
  seed=0  device=cuda  backend=udlf  out=DIR  data_dir=DIR  cache_dir=DIR

Options:
  --cfg               print every key and its value instead of running
  --config-dir DIR    add your own configs, such as DIR/rerank/mine.yaml
  -m, --multirun      sweep; implied by a key with several values
  --version
"""

COMMANDS = {
    "cache": "ctxexp.cli.cache:main",
    "compare": "ctxexp.cli.run:compare_methods",
    "extract": "ctxexp.cli.run:extract_features",
    "index": "ctxexp.cli.index:main",
    "report": "ctxexp.cli.report:main",
    "tables": "ctxexp.cli.tables:main",
    "udlf": "ctxexp.cli.udlf:main",
}
"""The `module:function` of each verb. It takes the arguments after the verb and returns the exit status.

It reports invalid input by raising `InputError`. `cli.run.parse_command` parses `key=value` arguments.
"""
DEFAULT_COMMAND = "ctxexp.cli.run:main"
INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    escape_unencodable_output()
    try:
        exit_status = _dispatch_command(arguments)
        sys.stdout.flush()
        return exit_status
    except KeyboardInterrupt:
        print("ctxexp: interrupted; run the same command again to resume", file=sys.stderr)
        return INTERRUPTED_STATUS
    except Exception as error:
        if not (message := format_user_error(error)):
            raise
        discard_unwritable_output()
        print(f"ctxexp: {escape_control_characters(message)}", file=sys.stderr)
        return 1


def _dispatch_command(arguments: list[str]) -> int:
    verb = arguments[0] if arguments and arguments[0].isalpha() else None
    if verb == "help" or ({"-h", "--help"} & {*arguments} and verb in (None, "compare", "extract")):
        print(HELP, end="")
        return 0
    if "--version" in arguments:
        from importlib.metadata import version

        print(f"ctxexp {version('ctxexp')}")
        return 0
    if verb and verb not in COMMANDS:
        raise make_unknown_choice_error("command", verb, COMMANDS)
    enable_console_logging()
    reduce_garbage_collection()
    command: Callable[[list[str]], int] = resolve_name(COMMANDS[verb] if verb else DEFAULT_COMMAND)
    return command(arguments[1:] if verb else arguments)
