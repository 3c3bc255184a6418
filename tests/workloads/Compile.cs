// Has the C# compiler build one library again and again, as its build server does.
// Run: dotnet Compile.dll SECONDS CSC SOURCE
using System;
using System.IO;
using System.Linq;
using System.Reflection;

// In the compiler's namespace, it is not taken for an application that has the compiler as a library.
namespace Microsoft.CodeAnalysis;

static class Compile
{
    static int Main(string[] args)
    {
        var stop = DateTime.UtcNow.AddSeconds(double.Parse(args[0]));
        var compiler = Assembly.LoadFrom(args[1]).EntryPoint;
        var directory = Directory.CreateDirectory(Path.Combine(Path.GetTempPath(), Path.GetRandomFileName())).FullName;
        var copies = Enumerable.Range(0, 50).Select(number => Path.Combine(directory, $"Copy{number}.cs")).ToList();
        copies.ForEach(path => File.WriteAllText(path, File.ReadAllText(args[2]).Replace("Shop", Path.GetFileNameWithoutExtension(path))));
        var libraries = Directory.GetFiles(Path.GetDirectoryName(typeof(object).Assembly.Location), "*.dll");
        var flags = new[] { "-nologo", "-optimize", "-unsafe", "-parallel-", "-target:library", $"-out:{directory}/Copies.dll" };
        var words = flags.Concat(copies).Concat(libraries.Select(path => $"-reference:{path}")).ToArray();
        while (DateTime.UtcNow < stop)
        {
            if ((int)compiler.Invoke(null, new object[] { words }) != 0) return 1;
        }
        return 0;
    }
}
