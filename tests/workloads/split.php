<?php
// Known answer: main -> outer -> {heavy 75%, light 25%}. Run: php split.php SECONDS
const N = 100000;

function heavy($x) {
    for ($left = 3 * N; $left > 0; $left--) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function light($x) {
    for ($left = N; $left > 0; $left--) $x = ($x * 31 + 7) & 0xFFFFF;
    return $x;
}

function outer($x) {
    return light(heavy($x));
}

function main($seconds) {
    for ($end = microtime(true) + $seconds, $x = 1; microtime(true) < $end;) $x = outer($x);
}

main($argv[1] ?? $_GET['seconds']);
