//! What a frame says of a wait: whose code it is, and what that waits for.

use pilotlight_profile::{Frame, FrameKind, TRUNCATED};

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// With the hook that took the sample.
    Scheduler,
    Kernel,
    Libc,
    /// A language's runtime or its standard library.
    Library,
    Program,
    /// The process, an entry point, or the mark of a cut.
    Root,
}

/// The starts of the names of files and of functions.
const SCHEDULER: &[&str] =
    &["schedule", "__schedule", "io_schedule", "preempt_schedule", "finish_task_switch"];
const LIBC_FILES: &[&str] =
    &["libc.", "libc-", "libpthread", "ld-musl", "ld-linux", "librt", "[vdso]"];
const LIBC_FUNCTIONS: &[&str] = &["__", "pthread_", "sem_"];
const LIBRARY_FILES: &[&str] = &[
    "libstdc++",
    "libc++",
    "libjvm",
    "libpython",
    "libnode",
    "libruby",
    "libphp",
    "libcoreclr",
    "libSystem.",
    "libuv",
    "libssl",
    "libcrypto",
];
const LIBRARY_FUNCTIONS: &[&str] =
    &["std::", "<std::", "core::", "<core::", "parking_lot", "<parking_lot"];
const GO_LIBRARY: &[&str] =
    &["runtime.", "runtime/", "syscall.", "internal/", "os.", "os/", "sync.", "time."];
const JAVA_LIBRARY: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun."];
const DOTNET_LIBRARY: &[&str] = &["System.", "Interop.", "Microsoft.Win32."];

impl Owner {
    pub(super) fn of(frame: &Frame<'_>) -> Self {
        let Frame { function, module, file, .. } = *frame;
        let library_if = |is_library: bool| if is_library { Self::Library } else { Self::Program };
        match frame.kind {
            FrameKind::Kernel if starts_with_any(function, SCHEDULER) => Self::Scheduler,
            FrameKind::Kernel => Self::Kernel,
            FrameKind::Native if function == "_start" => Self::Root,
            FrameKind::Native if starts_with_any(module, LIBC_FILES) => Self::Libc,
            FrameKind::Native if starts_with_any(function, LIBC_FUNCTIONS) => Self::Libc,
            FrameKind::Native => library_if(
                starts_with_any(module, LIBRARY_FILES)
                    || starts_with_any(without_type(function), LIBRARY_FUNCTIONS),
            ),
            FrameKind::Go => library_if(starts_with_any(function, GO_LIBRARY)),
            FrameKind::Jvm => library_if(starts_with_any(function, JAVA_LIBRARY)),
            // A stub has no type.
            FrameKind::Dotnet => {
                library_if(starts_with_any(function, DOTNET_LIBRARY) || !function.contains('.'))
            }
            FrameKind::Js => library_if(file.starts_with("node:")),
            FrameKind::Python => library_if(
                file.starts_with("<frozen")
                    || file.contains("/lib/python3") && !file.contains("-packages/")
                    || file.contains("/lib64/python3") && !file.contains("-packages/"),
            ),
            // A function in C has no file.
            FrameKind::Php => library_if(file.is_empty()),
            FrameKind::Ruby => library_if(
                file.is_empty()
                    || file.starts_with("<internal:")
                    || file.contains("/lib/ruby/") && !file.contains("/gems/"),
            ),
            FrameKind::Process | FrameKind::Unknown | FrameKind::Elsewhere => Self::Root,
        }
    }
}

/// The name of a C++ template begins with the type that it returns.
fn without_type(function: &str) -> &str {
    let head = &function[..function.find(['<', '(']).unwrap_or(function.len())];
    &function[head.rfind(' ').map_or(0, |space| space + 1)..]
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// A set of signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Signs(u32);

impl Signs {
    /// These count anywhere in a stack. A language whose frames the agent reads:
    pub(super) const MANAGED: Self = Self(1);
    pub(super) const PYTHON: Self = Self(1 << 1);
    /// The JVM's own code, or Go's.
    pub(super) const RUNTIME: Self = Self(1 << 2);
    /// A pool of connections, whose queue looks like one of work.
    pub(super) const CHECKOUT: Self = Self(1 << 3);
    pub(super) const CHILD: Self = Self(1 << 4);
    /// The stack is cut, so it may lack a runtime's frames.
    pub(super) const CUT: Self = Self(1 << 5);
    /// An interpreter's loop, which shows only where its language's frames could not be read.
    pub(super) const UNREAD: Self = Self(1 << 6);
    /// .NET's own code.
    pub(super) const CORECLR: Self = Self(1 << 17);
    const ANYWHERE: u32 = ((1 << 7) - 1) | Self::CORECLR.0;

    /// These count only from the program's innermost function down.
    pub(super) const IDLE: Self = Self(1 << 7);
    pub(super) const LOCK: Self = Self(1 << 8);
    pub(super) const SLEEP: Self = Self(1 << 9);
    pub(super) const NETWORK: Self = Self(1 << 10);
    /// A condition variable, a semaphore, or the like.
    pub(super) const CONDITION: Self = Self(1 << 11);
    pub(super) const TIMED_CONDITION: Self = Self(1 << 12);
    /// A server that reads the next request of a connection.
    pub(super) const NEXT_REQUEST: Self = Self(1 << 13);

    /// It reads a queue of work, under a lock that its fellows wait for.
    pub(super) const SHARED_QUEUE: Self = Self(1 << 15);
    /// Its name says that it takes something from a pool.
    pub(super) const BORROWS: Self = Self(1 << 16);

    /// A pool's loop, which is idle only if it has called no function of its language.
    const LOOP: Self = Self(1 << 14);

    pub(super) fn has(self, sign: Self) -> bool {
        self.0 & sign.0 != 0
    }

    /// Adds those of a frame's signs that count where it is.
    pub(super) fn add(&mut self, frame: Self, is_near_leaf: bool, is_innermost: bool) {
        self.0 |= if is_near_leaf { frame.0 } else { frame.0 & Self::ANYWHERE };
        if is_innermost && frame.has(Self::LOOP) {
            self.0 |= Self::IDLE.0;
        }
    }

    pub(super) fn of(frame: &Frame<'_>) -> Self {
        let in_table = |table: &[(Self, &[&str])], text: &str| {
            let rows =
                table.iter().filter(|(_, parts)| parts.iter().any(|part| text.contains(part)));
            rows.fold(0, |signs, (sign, _)| signs | sign.0)
        };
        let own_name = frame.function.rsplit('.').next().unwrap_or_default();
        let borrows = || in_table(BORROWERS, &own_name.to_ascii_lowercase());
        Self(match frame.kind {
            FrameKind::Native => in_table(NATIVE, frame.function) | in_table(FILES, frame.module),
            FrameKind::Go => Self::RUNTIME.0,
            FrameKind::Jvm => Self::MANAGED.0 | in_table(JAVA, frame.function) | borrows(),
            FrameKind::Dotnet => Self::MANAGED.0 | in_table(DOTNET, frame.function) | borrows(),
            FrameKind::Js => Self::MANAGED.0,
            FrameKind::Php => Self::MANAGED.0 | in_table(PHP, &format!(";{};", frame.function)),
            FrameKind::Ruby => Self::MANAGED.0 | in_table(RUBY, &format!("{};", frame.function)),
            FrameKind::Python => {
                let place = format!("{}:{own_name};", frame.file);
                Self::MANAGED.0 | Self::PYTHON.0 | in_table(PYTHON, &place) | borrows()
            }
            _ if frame.function == TRUNCATED => Self::CUT.0,
            _ => 0,
        })
    }
}

/// Parts of the names of native functions.
const NATIVE: &[(Signs, &[&str])] = &[
    (
        Signs::LOCK,
        &[
            "pthread_mutex_",
            "pthread_rwlock_",
            "pthread_barrier_wait",
            "lock_contended",
            "RawMutex",
            "RawRwLock",
            "take_gil",
            "__future_base",
            "__atomic_futex",
        ],
    ),
    (
        Signs::CONDITION,
        &[
            "pthread_cond_",
            "sem_wait",
            "sem_timedwait",
            "sem_clockwait",
            "cnd_wait",
            "cnd_timedwait",
            "Condvar",
            "condvar",
            "::park",
            "CondVar",
        ],
    ),
    (Signs::TIMED_CONDITION, &["pthread_cond_timedwait"]),
    (
        Signs::IDLE,
        &[
            "pthread_join",
            "pthread_clockjoin",
            "pthread_timedjoin",
            "thread::join",
            "Thread::join",
            "g_main_context_",
            "event_base_loop",
            "ev_run",
            "gomp_barrier_wait",
            "gomp_thread_start",
            "blas_thread_server",
            "background_thread_entry",
            "__kmp_fork_barrier",
        ],
    ),
    (Signs::SLEEP, &["pysleep", "time_sleep", "JVM_Sleep"]),
    (
        Signs::NETWORK,
        &["getaddrinfo", "res_send", "res_context_send", "curl_easy_perform", "TcpStream"],
    ),
    (Signs::CHILD, &["SyncProcessRunner"]),
    (Signs::UNREAD, &["_PyEval_EvalFrame", "vm_exec_core"]),
];

/// Of a method's own name, in lower case.
const BORROWERS: &[(Signs, &[&str])] = &[(Signs::BORROWS, &["conn", "borrow", "checkout"])];

/// Of native functions' files.
const FILES: &[(Signs, &[&str])] = &[
    // It sleeps only while another has the database locked.
    (Signs::LOCK, &["libsqlite3"]),
    (Signs::RUNTIME, &["libjvm.so", "libjli.so"]),
    (Signs::CORECLR, &["libcoreclr.so", "libSystem.Native.so"]),
    (Signs::NETWORK, &["libpq", "libmysqlclient", "libmariadb", "libhiredis", "libcurl", "libssl"]),
];

const JAVA: &[(Signs, &[&str])] = &[
    (
        Signs::IDLE,
        &[
            "ThreadPoolExecutor.getTask",
            "ForkJoinPool.awaitWork",
            "Queue.take",
            "Queue.poll",
            "Deque.take",
            "Deque.poll",
            "ReferenceQueue.remove",
            "waitForReferencePendingList",
            "TimerThread.mainLoop",
            "java.lang.Thread.join",
            "SelectorImpl.select",
            "Poller.poll",
            "ServerSocket.accept",
            "ProcessHandleImpl.waitForProcessExit",
            "StandardServer.await",
            "waitForNextTick",
            "ReservedThread",
            "idleJobPoll",
            "QueuedThreadPool.join",
            "BlockingWaitStrategy.waitFor",
            "ChannelPromise.sync",
            "DestroyJavaVM",
        ],
    ),
    (Signs::SLEEP, &["java.lang.Thread.sleep"]),
    (
        Signs::NETWORK,
        &["NioSocketImpl", "SocketInputStream", "sun.nio.ch.Net.poll", "HttpClientImpl.send"],
    ),
    (Signs::NEXT_REQUEST, &["parseRequestLine"]),
    (
        Signs::CHECKOUT,
        &["ConcurrentBag.borrow", "borrowObject", "borrowConnection", "getConnection"],
    ),
];

const DOTNET: &[(Signs, &[&str])] = &[
    (
        Signs::IDLE,
        &[
            "LowLevelLifoSemaphore.Wait",
            "PortableThreadPool.GateThread.",
            "PortableThreadPool.WaitThread.",
            "TimerQueue.TimerThread",
            "SocketAsyncEngine.EventLoop",
            "BlockingCollection<T>.TryTake",
            "System.Threading.Thread.Join",
            "Socket.Accept",
            "HostingAbstractionsHostExtensions.Run",
            "WebHostExtensions.Run",
            "ConsoleLoggerProcessor.TryDequeue",
            "Heartbeat.TimerLoop",
            "FileSystemWatcher.RunningInstance.",
            "CounterGroup.PollForValues",
        ],
    ),
    (Signs::SLEEP, &["System.Threading.Thread.Sleep"]),
    (Signs::NETWORK, &["System.Net.Sockets.Socket.", "System.Net.Http.", "System.Net.Dns."]),
    (Signs::CHECKOUT, &["DbConnectionPool.TryGetConnection", "PoolingDataSource.Get"]),
    (Signs::CHILD, &["Process.WaitForExit"]),
];

/// Parts of `FILE:FUNCTION;`.
const PYTHON: &[(Signs, &[&str])] = &[
    (
        Signs::IDLE,
        &[
            "/queue.py:get;",
            "/selectors.py:select;",
            "/socket.py:accept;",
            "/threading.py:wait;",
            "/threading.py:join;",
            "/threading.py:_shutdown;",
            "/multiprocessing/pool.py:_handle_",
            "/multiprocessing/resource_tracker.py:",
            ":wait_result_broken_or_wakeup;",
            "/threading.py:_wait_for_tstate_lock;",
        ],
    ),
    (
        Signs::LOOP,
        &[
            "/futures/thread.py:_worker;",
            "/multiprocessing/pool.py:",
            "/gunicorn/arbiter.py:",
            "/gunicorn/workers/sync.py:wait;",
            "/uvicorn/supervisors/",
            "/autoreload.py:tick;",
            "/kombu/asynchronous/",
            "/gevent/hub.py:run;",
        ],
    ),
    (
        Signs::LOCK,
        &[
            "/threading.py:acquire;",
            "/threading.py:__enter__;",
            "/futures/_base.py:",
            "/queue.py:put;",
        ],
    ),
    (Signs::NEXT_REQUEST, &[":handle_one_request;", "/gunicorn/http/unreader.py:"]),
    (Signs::CHECKOUT, &["/sqlalchemy/pool/", "/psycopg_pool/", ":_get_conn;", ":get_connection;"]),
    (Signs::SHARED_QUEUE, &["/multiprocessing/queues.py:get;"]),
    (Signs::CHILD, &["/subprocess.py:"]),
];

/// Parts of `;FUNCTION;`.
const PHP: &[(Signs, &[&str])] = &[
    (
        Signs::IDLE,
        &[
            ";stream_select;",
            ";stream_socket_accept;",
            ";frankenphp_handle_request;",
            "Worker::waitPayload;",
        ],
    ),
    (Signs::CHILD, &[";exec;", ";shell_exec;", ";system;", ";passthru;", ";proc_close;"]),
];

/// Parts of `METHOD;`.
const RUBY: &[(Signs, &[&str])] = &[
    (
        Signs::IDLE,
        &[
            "Queue#pop;",
            "Thread#join;",
            "Server#accept;",
            "Timeout.create_timeout_thread;",
            "Puma::ThreadPool",
            "Puma::Server#handle_servers;",
            "Puma::Reactor#select_loop;",
            "Puma::Cluster#run;",
            "Puma::Cluster::Worker#run;",
            "Unicorn::HttpServer#master_sleep;",
            "Unicorn::HttpServer#worker_loop;",
            "ConnectionPool::Reaper",
            "Sidekiq::Launcher#start_heartbeat;",
            "Sidekiq::CLI#launch;",
        ],
    ),
    (Signs::SLEEP, &["Kernel#sleep;", "Kernel.sleep;"]),
    (
        Signs::NETWORK,
        &[
            "Net::BufferedIO#",
            "Socket#",
            "Socket.tcp;",
            "IO.select;",
            "IO#wait_readable;",
            "IO#wait_writable;",
        ],
    ),
    (Signs::CHECKOUT, &["ConnectionPool#checkout;", "ConnectionPool::TimedStack#pop;"]),
    (Signs::CHILD, &["Kernel#system;", "Kernel#`;", "Open3."]),
];
