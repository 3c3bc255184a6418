//! The table of rules. To add a fault, add a [`Rule`]; to know it in one more library, a [`Sign`].

use crate::ownership::Language::{self, Dotnet, Go, Java, JavaScript, Native, Python, Ruby};

/// A way to waste CPU time.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) id: &'static str,
    pub(super) title: &'static str,
    /// Completes "12% of its CPU time goes to".
    pub(super) activity: &'static str,
    /// Of a workload's CPU time. Programs without the fault spend less.
    pub(super) least_share: f64,
    pub(super) signs: &'static [Sign],
}

/// A function under which all time is that of a rule.
#[derive(Debug)]
pub(super) struct Sign {
    pub(super) language: Language,
    /// A regular expression for the start of `FUNCTION FILE`, where a native frame's file is its
    /// caller's module.
    pub(super) pattern: &'static str,
    pub(super) remedy: &'static str,
    /// Whether a garbage collector gives it too, in stacks that do not say who asked.
    pub(super) may_be_collectors: bool,
}

const fn sign(language: Language, pattern: &'static str, remedy: &'static str) -> Sign {
    Sign { language, pattern, remedy, may_be_collectors: false }
}

/// It takes whatever [`Spent::Collection`](crate::ownership::Spent) does, so its signs only choose
/// the remedy.
pub(super) const COLLECTION: &str = "garbage_collection";

const HOIST: &str = "Compile each pattern once, and keep it in a global or a field.";
const REUSE: &str = "Keep connections open and reuse them: share one client with a pool, and raise \
    the server's limits on keep-alive. Turn on session resumption, and prefer an ECDSA certificate to RSA.";
const LOG_LESS: &str = "Raise the level, or sample the lines that are written for each request. \
    Buffer the output, and leave out the caller's file and line.";
const NO_THROW: &str = "Return a value for an outcome that is expected, in place of throwing.";
const BLOCK: &str = "Wait on a lock, a condition or a channel, in place of looping. A thread that \
    spins also uses up the CPU limit of the one that it waits for.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: COLLECTION,
        title: "Garbage collection is heavy",
        activity: "collecting garbage",
        least_share: 0.2,
        signs: &[
            sign(
                Go,
                r"runtime\.(gc|bgs|sweep|GC)",
                "Raise GOGC, with GOMEMLIMIT a little under the memory limit, or allocate less. \
                 Its alloc_space profile shows where.",
            ),
            sign(
                Native,
                r"v8::internal::",
                "Raise --max-semi-space-size, and --max-old-space-size if the heap is near it, or \
                 keep fewer short-lived objects.",
            ),
            sign(
                Native,
                r"gc_collect|_PyGC_Collect|_Py_RunGC",
                "Call gc.freeze() once the program has started, and raise the first number of \
                 gc.set_threshold().",
            ),
            sign(
                Ruby,
                r"\(garbage collection\)",
                "Allocate fewer objects, or let the heap start larger and grow faster with the \
                 RUBY_GC_HEAP_ variables.",
            ),
            sign(
                Native,
                r"zend_gc_collect_cycles",
                "Make fewer objects that refer to each other, or call gc_disable() around a job that \
                 builds a large graph.",
            ),
            sign(
                Native,
                r"(ConcurrentGCThread|WorkerThread|GangWorker|GCTaskThread)::|VM_|\w+CollectedHeap::",
                "Give the heap more of the container's memory with -XX:MaxRAMPercentage or -Xmx, or \
                 allocate less. A capture with -e alloc shows where.",
            ),
        ],
    },
    Rule {
        id: "regex_compilation",
        title: "Regular expressions are compiled again and again",
        activity: "compiling regular expressions",
        least_share: 0.03,
        signs: &[
            sign(
                Go,
                r"regexp\.(MustCompile|Compile|compile)\b",
                "Call regexp.MustCompile once, in a package's variable. regexp.Match and \
                 regexp.MatchString compile on each call.",
            ),
            sign(
                Java,
                r"java[./]util[./]regex[./]Pattern\.(compile|<init>) ",
                "Keep each Pattern in a static field. String's matches, replaceAll and split compile \
                 on each call.",
            ),
            sign(
                Python,
                r"compile .*/(re/_compiler|sre_compile)\.py$",
                "Keep what re.compile gives. The module's own cache holds only 512 patterns, so one \
                 that is built from data misses it.",
            ),
            sign(Dotnet, r"System\.Text\.RegularExpressions\.Regex\.\.ctor ", HOIST),
            sign(Native, r"v8::internal::(RegExp|RegExpImpl)::Compile", HOIST),
            sign(
                Native,
                r"(__)?regcomp |pcre2?_compile|re2::RE2::Init|std::__detail::_Compiler<",
                HOIST,
            ),
            sign(
                Native,
                r"<?regex::[\w:]*(Regex>?::new|RegexBuilder>?::build)\b",
                "Compile each pattern once, and keep it in a static LazyLock.",
            ),
        ],
    },
    Rule {
        id: "tls_handshakes",
        title: "TLS connections are not reused",
        activity: "TLS handshakes",
        least_share: 0.1,
        signs: &[
            sign(Go, r"crypto/tls\.\(\*Conn\)\.(client|server)Handshake ", REUSE),
            sign(
                Java,
                r"sun[./]security[./]ssl[./](HandshakeContext\.dispatch|SSLHandshake\.(kickstart|consume)) ",
                REUSE,
            ),
            sign(Python, r"(\w+\.)?do_handshake .*/ssl\.py$", REUSE),
            sign(
                Native,
                r"(SSL_(do_handshake|accept|connect)|ossl_statem_\w+) |\w+_ssl_handshake ",
                REUSE,
            ),
            // Node begins one by reading.
            sign(
                Native,
                r"state_machine (libssl|node)|tls_(construct|process)_\w+ |bssl::ssl_run_handshake",
                REUSE,
            ),
            // Those jump to functions that a stripped libssl does not name. Only a handshake calls these.
            sign(
                Native,
                r"(EVP_PKEY_\w+|EVP_Digest(Sign|Verify)|X509_verify_cert|d2i_X509) libssl",
                REUSE,
            ),
            sign(Native, r"<?rustls::(client|server)::(hs|tls1[23])::", REUSE),
        ],
    },
    Rule {
        id: "logging",
        title: "Logging is heavy",
        activity: "writing logs",
        least_share: 0.15,
        signs: &[
            sign(
                Go,
                r"(log|log/slog|go\.uber\.org/zap|github\.com/(sirupsen/logrus|rs/zerolog)|k8s\.io/klog(/v2)?)\.|go\.uber\.org/zap/zapcore\.",
                LOG_LESS,
            ),
            sign(
                Java,
                r"(java.util.logging|org.apache.log4j|org.apache.logging.log4j|ch.qos.logback|org.slf4j)[./]",
                LOG_LESS,
            ),
            sign(Python, r".*(/python[\d.]+/logging|-packages/(structlog|loguru))/", LOG_LESS),
            sign(
                JavaScript,
                r".*( node:internal/console/|/node_modules/(pino|winston|bunyan)/)",
                LOG_LESS,
            ),
            sign(
                Native,
                r"(__)?v?syslog\w* |spdlog::|google::LogMessage::|log::__private_api::log|<?tracing_core::event::Event>?::dispatch",
                LOG_LESS,
            ),
        ],
    },
    Rule {
        id: "exceptions",
        title: "Exceptions are thrown all the time",
        activity: "throwing exceptions",
        least_share: 0.05,
        signs: &[
            sign(Go, r"runtime\.gopanic ", "Return an error, in place of panic and recover."),
            sign(
                Java,
                r"java[./]lang[./]Throwable\.(fillInStackTrace|<init>|printStackTrace) ",
                "Return a value for an outcome that is expected. An exception that must stay can be \
                 made with writableStackTrace false, which skips the walk of the stack.",
            ),
            sign(
                Python,
                r".*/python[\d.]+/traceback\.py$",
                "Format a traceback only where it is shown, and not for an outcome that is expected.",
            ),
            sign(
                Native,
                r"v8::internal::(Isolate::(Throw|UnwindAndFindHandler|CaptureAndSetErrorStack)|ErrorUtils::Construct)",
                "Return a value for an outcome that is expected, or lower Error.stackTraceLimit.",
            ),
            sign(Native, r"(__cxa_(re)?throw|_Unwind_(RaiseException|Resume)) ", NO_THROW),
            sign(
                Native,
                r"(OptoRuntime::handle_exception|InterpreterRuntime::exception_handler)",
                NO_THROW,
            ),
        ],
    },
    Rule {
        id: "spinning",
        title: "Threads spin while they wait",
        activity: "spinning",
        least_share: 0.1,
        signs: &[
            Sign {
                may_be_collectors: true,
                ..sign(Go, r"runtime\.(Gosched|gosched_m|procyield|osyield)\w* ", BLOCK)
            },
            sign(Java, r"java[./]lang[./]Thread\.(onSpinWait|yield0?) ", BLOCK),
            sign(
                Native,
                r"gomp_\w*barrier_wait\w* |\w*__kmp_wait",
                "Set OMP_WAIT_POLICY=passive, and OMP_NUM_THREADS to no more than the CPU limit.",
            ),
            sign(
                Native,
                r"(_*sched_yield|_*pthread_spin_lock|__(x64|arm64)_sys_sched_yield) |ObjectMonitor::(TrySpin|try_spin)",
                BLOCK,
            ),
        ],
    },
];

/// What a program does once, as it starts. Each is matched as a sign is.
pub(super) const START_UP: &str =
    r"\S+ <frozen importlib|runtime\.doInit|\S+\.<clinit> |call_init |_dl_init ";
