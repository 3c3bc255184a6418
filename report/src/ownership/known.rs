//! The names by which runtimes and well-known libraries are recognised. To add one, add its name.

use std::sync::LazyLock;

use foldhash::HashSet;

/// The set of the names in a text that has white space between them.
fn set(names: &'static str) -> HashSet<&'static str> {
    names.split_ascii_whitespace().collect()
}

/// A list of prefixes. A text matches if it starts with any of them.
pub(super) struct Prefixes(Vec<&'static str>);

impl Prefixes {
    fn new(names: &'static str) -> Self {
        Self(names.split_ascii_whitespace().collect())
    }

    pub(super) fn find(&self, text: &str) -> Option<&'static str> {
        let first = text.as_bytes().first()?;
        self.0.iter().copied().find(|name| name.as_bytes()[0] == *first && text.starts_with(name))
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.find(text).is_some()
    }
}

type Set = LazyLock<HashSet<&'static str>>;

pub(super) static LIBC_FILES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "libc.so libc- libc.musl ld-linux ld-musl libm.so libpthread librt libdl libstdc++ libc++ \
         libgcc libjemalloc libtcmalloc libmimalloc [vdso",
    )
});

/// With the executables `node`, `java` and their like.
pub(super) static RUNTIME_FILES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "libpython python2 python3 libnode libjvm libjli [JVM libruby ruby3 ruby4 libphp php7 php8 php-fpm \
         php-cgi libcoreclr libclrjit libclrgc libhostfxr libhostpolicy libSystem.",
    )
});

/// The C library in a static binary. None of these calls the application back.
pub(super) static LIBC_CALLS: Set = LazyLock::new(|| {
    set(
        "malloc calloc realloc reallocarray free posix_memalign aligned_alloc memalign valloc mmap \
         munmap strdup strndup memset memcpy memmove mempcpy memcmp memchr bzero strlen strcmp \
         strncmp strchr strstr strcpy stpcpy strncpy strcat strtod strtol read pread pread64 readv \
         write pwrite pwrite64 writev recv recvfrom recvmsg send sendto sendmsg fread fwrite fgets \
         fputs fflush getline getdelim printf fprintf sprintf snprintf vsnprintf vfprintf asprintf \
         epoll_wait epoll_pwait clock_gettime nanosleep sched_yield syscall",
    )
});

/// The rest of it, and allocators.
pub(super) static LIBC_FUNCTIONS: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "__ _IO_ _dl_ _start _int_ _Unwind_ pthread_ start_thread libc_start_ je_ _rjem_ mi_ _mi_ \
         tcmalloc::",
    )
});

/// Interpreters that are linked into a program of another name.
pub(super) static RUNTIME_FUNCTIONS: LazyLock<Prefixes> =
    LazyLock::new(|| Prefixes::new("v8:: Builtins_ _Py Py_ PyEval_ PyObject_"));

/// The namespaces of C++ and the crates of Rust that come with the compiler.
pub(super) static STANDARD_NAMESPACES: Set =
    LazyLock::new(|| set("std core alloc hashbrown compiler_builtins"));

pub(super) static LIBRARY_NAMESPACES: Set = LazyLock::new(|| {
    set("absl boost Eigen fmt folly google grpc grpc_core nlohmann re2 spdlog tbb \
         actix_http actix_server actix_web anyhow axum bytes chrono crossbeam_channel \
         crossbeam_deque crossbeam_utils flate2 futures futures_channel futures_core \
         futures_executor futures_util h2 http httparse hyper hyper_util indexmap log memchr \
         miniz_oxide mio parking_lot parking_lot_core prost rand rayon rayon_core regex \
         regex_automata regex_syntax reqwest ring rustls serde serde_core serde_json smallvec sqlx \
         sqlx_core tokio tokio_rustls tokio_stream tokio_util tonic tower tower_http tracing \
         tracing_core tracing_futures tracing_subscriber")
});

/// The first components of the packages in Go's standard library.
pub(crate) static GO_STANDARD: Set = LazyLock::new(|| {
    set("archive bufio bytes cmp compress container context crypto database debug embed encoding \
         errors expvar flag fmt go hash html image index internal io iter log maps math mime net os \
         path plugin reflect regexp runtime slices sort strconv strings structs sync syscall testing \
         text time unicode unique vendor weak")
});

/// A Go module's path holds its version, so these are needed only for a build without modules.
pub(super) static GO_LIBRARIES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "github.com/gin-gonic/gin github.com/gogo/protobuf github.com/golang/ github.com/gorilla/ \
         github.com/grpc-ecosystem/ github.com/json-iterator/go github.com/klauspost/compress \
         github.com/prometheus/client_golang github.com/rs/zerolog github.com/sirupsen/logrus \
         github.com/soheilhy/cmux github.com/spf13/ github.com/tmc/grpc-websocket-proxy \
         go.opentelemetry.io/otel go.uber.org/zap golang.org/x/ google.golang.org/grpc \
         google.golang.org/protobuf gopkg.in/ k8s.io/apimachinery k8s.io/client-go k8s.io/klog",
    )
});

pub(super) static JAVA_STANDARD: LazyLock<Prefixes> =
    LazyLock::new(|| Prefixes::new("java. javax. jakarta. jdk. sun. com.sun. kotlin. scala."));

/// A method does not say which archive it came from, so any other package is the application's.
pub(super) static JAVA_LIBRARIES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "akka. ch.qos.logback. clojure. com.amazonaws. com.fasterxml. com.github.benmanes. \
         com.google.common. com.google.gson. com.google.inject. com.google.protobuf. com.mongodb. \
         com.mysql. com.zaxxer. datadog. groovy. io.grpc. io.lettuce. io.micrometer. io.micronaut. \
         io.netty. io.opentelemetry. io.quarkus. io.reactivex. io.undertow. io.vertx. kotlinx. \
         net.bytebuddy. okhttp3. okio. org.apache.catalina. org.apache.commons. org.apache.coyote. \
         org.apache.hc. org.apache.http. org.apache.kafka.clients. org.apache.kafka.common. \
         org.apache.log4j. org.apache.logging. org.apache.pekko. org.apache.tomcat. org.aspectj. \
         org.bouncycastle. org.codehaus. org.eclipse.jetty. org.glassfish. org.hibernate. \
         org.jboss. org.jooq. org.postgresql. org.slf4j. org.springframework. org.xnio. org.yaml. \
         reactor. redis.clients. software.amazon.",
    )
});

/// These are libraries in one program, and all of another.
pub(super) static JAVA_PACKAGES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "com.google. com.hazelcast. com.microsoft. oracle. org.apache. org.eclipse. \
         org.elasticsearch. org.h2. org.hsqldb. org.json. org.mariadb. org.opensearch. org.rocksdb. \
         org.sqlite.",
    )
});

pub(super) static DOTNET_STANDARD: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "System. Interop. Internal. Microsoft.Win32. Microsoft.CSharp. Microsoft.FSharp. \
 AnonymousType. <PrivateImplementationDetails> <StartupCode$FSharp-Core>",
    )
});

/// As in Java, any other namespace is the application's.
pub(super) static DOTNET_LIBRARIES: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "Amazon. AutoMapper. Autofac. Azure. Castle. Confluent.Kafka. Dapper. Datadog. \
         FluentValidation. Google.Protobuf. Grpc. Hangfire. MassTransit. MediatR. MessagePack. \
         Microsoft.AspNetCore. Microsoft.Data. Microsoft.EntityFrameworkCore. Microsoft.Extensions. \
         Microsoft.IdentityModel. Microsoft.Net. MongoDB. MySqlConnector. NLog. Newtonsoft. Npgsql. \
         OpenTelemetry. Polly. Prometheus. RabbitMQ. Serilog. StackExchange. log4net.",
    )
});

pub(super) static DOTNET_PACKAGES: LazyLock<Prefixes> =
    LazyLock::new(|| Prefixes::new("Microsoft. Google. Oracle. Orleans. Roslyn. Yarp."));

/// Packages after which nobody names a directory of their own, so they are known wherever they are.
pub(super) static PYTHON_LIBRARIES: Set = LazyLock::new(|| {
    set("aiohttp anyio asgiref billiard blinker boto3 botocore ddtrace gevent gunicorn h11 \
         httpcore httpx itsdangerous jinja2 joblib kombu markupsafe multidict narwhals numpy \
         pandas psycopg psycopg2 pydantic pydantic_core scipy sentry_sdk sklearn sqlalchemy \
         starlette urllib3 uvicorn uvloop werkzeug yarl")
});

/// These are known only among other installed packages: `/srv/django/views.py` is an application.
pub(super) static PYTHON_INSTALLED_LIBRARIES: Set = LazyLock::new(|| {
    set("asyncpg celery click cryptography dateutil django eventlet fastapi flask google grpc \
         hypercorn kafka loguru marshmallow opentelemetry pkg_resources prometheus_client pymongo \
         pymysql redis requests rest_framework structlog tensorflow torch tornado transformers \
         twisted waitress websockets yaml")
});

pub(super) static NODE_LIBRARIES: Set = LazyLock::new(|| {
    set("@grpc @nestjs @opentelemetry axios body-parser dd-trace express fastify graphql ioredis \
         koa lodash mongodb next pg pino pm2 react react-dom router rxjs ts-node tsx undici winston ws")
});

/// Functions under which all is garbage collection. Each is the start of a name.
pub(super) static COLLECTORS: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(concat!(
        // Go.
        "runtime.gcBgMarkWorker runtime.gcAssistAlloc runtime.gcDrain runtime.gcStart ",
        "runtime.gcMarkDone runtime.bgsweep runtime.bgscavenge runtime.sweepone runtime.GC ",
        // HotSpot, whose pool of workers does next to nothing else.
        "ConcurrentGCThread::run WorkerThread::run GangWorker:: GCTaskThread::run VM_G1 ",
        "VM_GenCollect VM_SerialCollect VM_SerialGC VM_ParallelGC VM_ParallelCollect ",
        "VM_Shenandoah VM_Z VM_X GenCollectedHeap::do_collection G1CollectedHeap::do_collection ",
        // V8.
        "v8::internal::Heap::CollectGarbage v8::internal::Heap::PerformGarbageCollection ",
        "v8::internal::Scavenger v8::internal::MarkCompactCollector v8::internal::MinorMarkSweep ",
        "v8::internal::ConcurrentMarking v8::internal::IncrementalMarking v8::internal::Sweeper ",
        "v8::internal::PageEvacuationJob v8::internal::PointersUpdatingJob ",
        // CPython.
        "gc_collect _PyGC_Collect _Py_RunGC ",
        // PHP, and the frame that the agent adds for Ruby.
        "zend_gc_collect_cycles (garbage",
    ))
});

/// The same for compiling at run time.
pub(super) static COMPILERS: LazyLock<Prefixes> = LazyLock::new(|| {
    Prefixes::new(
        "CompileBroker::compiler_thread_loop v8::internal::OptimizedCompilationJob:: \
         v8::internal::OptimizingCompile v8::internal::maglev::MaglevConcurrentDispatcher \
         v8::internal::baseline::ConcurrentBaselineCompiler",
    )
});
