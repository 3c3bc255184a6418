# Known answer: main -> outer -> {heavy 75%, light 25%}. Run: ruby split.rb SECONDS
N = 100_000

def heavy(x, left = 3 * N)
  x = (x * 31 + 7) & 0xFFFFF while (left -= 1) > 0
  x
end

def light(x, left = N)
  x = (x * 31 + 7) & 0xFFFFF while (left -= 1) > 0
  x
end

def outer(x) = light(heavy(x))

def main(seconds)
  stop = Time.now + seconds
  x = 1
  x = outer(x) while Time.now < stop
end

main(ARGV[0].to_f)
