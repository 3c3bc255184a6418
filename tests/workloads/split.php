<?php
// Known answer: main -> outer -> {heavy 75%, light 25%}. Run: php split.php SECONDS
const N = 100000;

function heavy($x) {
    for ($i = 0; $i < 3 * N; $i++) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function light($x) {
    for ($i = 0; $i < N; $i++) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function outer($x) {
    return light(heavy($x));
}

function main($seconds) {
    for ($end = microtime(true) + $seconds, $x = 1; microtime(true) < $end;) $x = outer($x);
}

main($argv[1] ?? $_GET['seconds']);
