// Runs its argument as Lua.
#include <lauxlib.h>
#include <lualib.h>

int main(int argc, char **argv) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    return luaL_dostring(lua, argv[1]) ? fprintf(stderr, "%s\n", lua_tostring(lua, -1)) : 0;
}
